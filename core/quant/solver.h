/* GPTQ on one problem's pooled hessians: one Cholesky, then any number of roundings. The problem
 * has all of its target's experts: see qd_target_group. */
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

/* Writes the linear's bands. `strengths` has each expert's share of the
 * correction, and may be NULL for none. */
void qd_solver_round(const qd_solver *solver, const float *strengths, bool clip_search);

/* Rounds any rows that take one input, with no correction. Start it as {device, rounding}: until it
 * has a factor, it rounds to nearest. */
typedef struct {
    qd_device *device;
    qd_rounding rounding;
    qd_factored factored;
    qd_mat importance;
} qd_shared_rounding;

/* Takes scratch. It does nothing unless the rounding is GPTQ's and the Hessian is finite. The rows'
 * grids must all have blocks if `like` has, and else none may. */
void qd_shared_rounding_factor(qd_shared_rounding *rounder, qd_mat hessian, double tokens,
                               qd_grid like);
void qd_shared_round(const qd_shared_rounding *rounder, qd_packed packed, qd_mat weight);
