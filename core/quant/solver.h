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
                     qd_rounding rounding);

/* Writes the problem's rows of the linear's bands. `strengths` has each expert's share of the
 * correction, and may be NULL for none. */
void qd_solver_round(const qd_solver *solver, const float *strengths, bool clip_search);
