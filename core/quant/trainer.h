/* One block's learned transforms and clips (FlatQuant), and a step of training them.
 *
 * While a trainer lives, each target linear computes Q(x P) Q(W P^-T)^T from its parameters. The
 * parameters live in the block's arena, so the targets' quantizers stay valid afterwards. */
#pragma once

#include "core/model/sublayer.h"
#include "core/quant/recipe.h"

typedef struct {
    qd_targets targets;
    qd_training settings;
    qd_device *device;
    qd_arena arena;
    /* All `count` long. Per target: scale, left, right, two input clips, two clips per row. */
    int64_t count;
    float *values, *grads, *means, *squares, *rates;
    /* Per target, on the host: the teacher's weight, and views of the arrays above. */
    qd_mat *originals;
    qd_transform *transforms, *d_transforms, *inverses, *d_inverses;
} qd_trainer;

/* Borrows `targets`, whose input_absmax must be filled. */
qd_trainer *qd_trainer_new(qd_targets targets, qd_training settings, uint64_t key);
/* Gives the linears their own weights back. */
void qd_trainer_free(qd_trainer *trainer);

/* Brings the inverses and the rounded weights up to date with `values`. */
void qd_trainer_refresh(qd_trainer *trainer);

/* Refreshes, then fills `grads` and *loss (on the device) for one batch. Spoils `state`. */
void qd_trainer_gradients(qd_trainer *trainer, float *loss, const qd_batch *batch, qd_mat state,
                          qd_mat target, const float *weights);
/* Takes step `step` of `steps`, counted from 0. */
void qd_trainer_update(qd_trainer *trainer, int32_t step, int32_t steps);
