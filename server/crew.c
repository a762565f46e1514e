#include "server/crew.h"

#include "core/base/clock.h"

static void *run_errand(void *argument) {
    qd_errand *errand = argument;
    qd_crew *crew = errand->crew;
    crew->run(crew->context, errand);
    errand->ended = true;
    qd_jobs_wake(crew->store);
    return NULL;
}

static void release(qd_errand *errand) {
    qd_thread_wait(&errand->thread);
    json_decref(errand->item);
    *errand = (qd_errand){0};
}

qd_errand *qd_crew_free_place(qd_crew *crew) {
    qd_errand *place = NULL;
    for (qd_errand *errand = crew->errands; errand < crew->errands + QD_MAX_ERRANDS; errand++) {
        if (errand->ended)
            release(errand);
        place = errand->item ? place : errand;
    }
    return place;
}

void qd_crew_start(qd_crew *crew, qd_errand *place, json_t *item) {
    *place = (qd_errand){.item = json_incref(item), .moved_at = qd_seconds_now(), .crew = crew};
    qd_thread_start(&place->thread, run_errand, place);
}

void qd_crew_finish(qd_crew *crew) {
    for (size_t i = 0; i < QD_MAX_ERRANDS; i++)
        release(&crew->errands[i]);
}
