/* GPTQ on one problem's pooled hessians: one Cholesky, then any number of roundings. */
#pragma once

#include "core/quant/hessian.h"

/* Its device memory is scratch. */
typedef struct {
    qd_device *device;
    qd_problem problem;
    qd_factored factored;
    qd_mat shift; /* what the full correction adds to the weights; may be absent */
    /* Per expert: the damping that let it be factored, as a share of the mean diagonal. It is 0
     * where the expert gets nearest rounding: it saw no input, or no damping up to 1 helped. */
    float dampings[QD_MAX_EXPERTS];
} qd_solver;

/* Spoils `pooled`. False if it is not finite. */
bool qd_solver_start(qd_solver *solver, qd_device *device, qd_problem problem, qd_hessians *pooled,
                     float damping);

/* Writes the problem's rows of the linear's bands. `strengths` has each expert's share of the
 * correction, and may be NULL for none. */
void qd_solver_round(const qd_solver *solver, const float *strengths, bool clip_search);

/* How many of a linear's experts are solved together. That can decide a GPU's bits, so it goes by
 * the shape alone: a quarter of a pool, or fewer where their Hessians would pass 1 GB. */
static inline int32_t qd_solved_together(qd_shape shape) {
    int64_t fitting = ((int64_t)1 << 28) / (shape.cols * shape.cols);
    return (int32_t)QD_MAX(QD_MIN(qd_ceil_div(shape.experts, 4), fitting), 1);
}

/* Of the statistics of one expert. */
static inline int64_t qd_statistics_bytes(const qd_tensor_spec *linear, qd_rounding rounding) {
    qd_shape shape = linear->shape;
    int64_t sets = rounding.correction == QD_BEST_CORRECTED ? 2 : 1;
    int64_t cross = rounding.correction ? shape.rows / shape.experts : 0;
    return 4 * sets * linear->uses * shape.cols * (shape.cols + cross + 1);
}
