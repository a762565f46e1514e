/* How long work tells its caller how far it has got. */
#pragma once

#include <stdint.h>

typedef struct {
    void (*report)(void *context, int64_t done, int64_t total); /* may be NULL */
    void *context;
} qd_progress;

static inline void qd_progress_report(qd_progress progress, int64_t done, int64_t total) {
    if (progress.report)
        progress.report(progress.context, done, total);
}
