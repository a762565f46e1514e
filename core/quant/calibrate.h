/* The calibration driver, which runs every recipe, one block at a time and in order. */
#pragma once

#include "core/base/progress.h"
#include "core/model/batch.h"
#include "core/quant/tables.h"

typedef struct qd_calibration qd_calibration;

/* Borrows its arguments. `samples` may be empty if the recipe needs no text. `token_weights` is on
 * the host, one per token, or NULL. States that the device's budget has no room for go in `folder`.
 */
qd_calibration *qd_calibration_new(qd_device *device, const qd_weights *teacher,
                                   const qd_recipe *recipe, const qd_sequences *samples,
                                   const float *token_weights, const char *folder, qd_error *err);
void qd_calibration_free(qd_calibration *calibration);

/* Returns the block, packed, and adds what happened to `report`. Leave this out for a block that
 * is already made. */
qd_block *qd_calibration_quantize(qd_calibration *calibration, int32_t index, json_t *report,
                                  qd_progress progress, qd_error *err);
/* Moves on past a block, given as it was stored, so that a resumed job sees the same states. With
 * independent blocks `stored` may be NULL. Both fail where states are not finite. */
bool qd_calibration_advance(qd_calibration *calibration, int32_t index, const qd_block *stored,
                            qd_error *err);
/* {channel, value} of the largest hidden state at the depth reached. NULL without samples. */
json_t *qd_calibration_largest(const qd_calibration *calibration);
/* Once it has moved on past every block. */
qd_head_hessian qd_calibration_head(const qd_calibration *calibration);
/* Of the states that are not on the device. */
int64_t qd_calibration_file_bytes(const qd_calibration *calibration);
