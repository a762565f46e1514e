/* Threads that last for one errand each, so that an errand which waits on another server holds up
 * no other. One thread owns a crew. An errand's end wakes qd_jobs_await_change. */
#pragma once

#include "core/base/thread.h"
#include "core/store/queue.h"

enum { QD_MAX_ERRANDS = 256 };

typedef struct qd_crew qd_crew;

typedef struct {
    json_t *item;            /* what it is about, or NULL for a free place */
    _Atomic double moved_at; /* when it started; it may set a later time */
    _Atomic bool ended;
    qd_crew *crew;
    qd_thread thread;
} qd_errand;

/* Set the first three, and zero the rest. */
struct qd_crew {
    qd_store *store;
    void (*run)(void *context, qd_errand *errand);
    void *context;
    qd_errand errands[QD_MAX_ERRANDS];
};

/* Frees the places of errands that have ended, and returns a free one, or NULL. */
qd_errand *qd_crew_free_place(qd_crew *crew);
void qd_crew_start(qd_crew *crew, qd_errand *place, json_t *item);
/* Waits for every errand to end. */
void qd_crew_finish(qd_crew *crew);
