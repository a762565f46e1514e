#include "core/base/thread.h"

void qd_thread_start(qd_thread *thread, void *(*work)(void *), void *context) {
    qd_thread_wait(thread);
    thread->started = pthread_create(&thread->id, NULL, work, context) == 0;
    if (!thread->started)
        work(context);
}

void qd_thread_wait(qd_thread *thread) {
    if (thread->started)
        pthread_join(thread->id, NULL);
    thread->started = false;
}
