/* Work on a thread of its own, one piece at a time. Start it zeroed, and wait before a fork. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

typedef struct {
    pthread_t id;
    bool started; /* and not yet waited for */
} qd_thread;

/* Waits for the last piece first. If no thread can be had, the work is done in place. */
void qd_thread_start(qd_thread *thread, void *(*work)(void *), void *context);
void qd_thread_wait(qd_thread *thread);
