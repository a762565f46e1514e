/* A clock that only goes forward. */
#pragma once

#include <time.h>

static inline double qd_seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* The seconds since *start, which becomes now. */
static inline double qd_seconds_lap(double *start) {
    double before = *start;
    *start = qd_seconds_now();
    return *start - before;
}
