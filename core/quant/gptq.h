/* GPTQ on one problem's pooled moments: one Cholesky, then any number of roundings. */
#pragma once

#include "core/quant/moments.h"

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
bool qd_solver_start(qd_solver *solver, qd_device *device, qd_problem problem, qd_moments *pooled,
                     float damping);

/* Writes the problem's rows of linear->packed. `strengths` has each expert's share of the
 * correction, and may be NULL for none. */
void qd_solver_round(const qd_solver *solver, const float *strengths, bool clip_search);

/* Fills out.scales and out.zeros, by the clip search or else by the quantizer's own clips. */
void qd_fit_cells(qd_device *device, qd_quantized out, qd_mat weight, qd_quantizer quantizer,
                  bool clip_search, qd_mat importance);
