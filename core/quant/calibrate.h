/* The calibration driver, which runs every recipe. It holds one block at a time: for each in turn,
 * call either qd_calibration_quantize or, for one that is already made, qd_calibration_skip. */
#pragma once

#include "core/base/progress.h"
#include "core/model/batch.h"
#include "core/quant/recipe.h"

typedef struct qd_calibration qd_calibration;

/* Borrows its arguments. `samples` may be empty if the recipe needs no text. `token_weights` is on
 * the host, one per token, or NULL. */
qd_calibration *qd_calibration_new(qd_device *device, const qd_weights *teacher,
                                   const qd_recipe *recipe, const qd_sequences *samples,
                                   const float *token_weights);
void qd_calibration_free(qd_calibration *calibration);

/* Returns the block, packed, and adds what happened to `report`. Fails if the teacher's own
 * activations are not finite. */
qd_block *qd_calibration_quantize(qd_calibration *calibration, int32_t index, json_t *report,
                                  qd_progress progress, qd_error *err);
void qd_calibration_skip(qd_calibration *calibration, int32_t index, const qd_block *quantized);
