/* Gathers targets' Hessians, as many at a time as the device's memory allows. How many changes no
 * result. */
#pragma once

#include "core/quant/hessian.h"

typedef struct {
    qd_gathering gathering;
    bool holds_back; /* the last eighth of the samples, into Hessians of their own */
    /* Hears of each run of experts that is solved together. `held_back` may be NULL. */
    bool (*use)(void *context, qd_problem run, qd_hessians *seen, const qd_hessians *held_back);
    void *context;
} qd_stages;

/* Only the last stage's pass moves any states on. Stops when `use` fails. */
bool qd_stages_run(const qd_stages *stages, const qd_target *targets, int32_t count);

/* How many of a linear's experts are solved together. That can decide a GPU's bits, so it goes by
 * the shape alone: a quarter of a pool, but at most 16, and fewer where their Hessians would pass
 * 1 GB. */
static inline int32_t qd_solved_together(qd_shape shape) {
    int64_t most = QD_MIN(((int64_t)1 << 28) / (shape.cols * shape.cols), 16);
    return (int32_t)QD_MAX(QD_MIN(qd_ceil_div(shape.experts, 4), most), 1);
}
