/* What rounding each part of each tensor onto each grid would add to the KL of a model's output.
 * docs/methods.md has the formula. */
#pragma once

#include "core/base/progress.h"
#include "core/model/batch.h"
#include "core/quant/meter.h"

/* The few samples that prices are measured on. */
typedef struct {
    qd_sequences samples;
    float *weights; /* what the output at each token counts */
} qd_price_text;

/* `token_weights` has one for each token of the samples, or is NULL. */
qd_price_text qd_price_text_of(const qd_sequences *samples, const float *token_weights,
                               const qd_arch *arch);
void qd_price_text_free(qd_price_text *text);

typedef struct {
    qd_device *device;
    const qd_weights *teacher;
    qd_price_text text;
    qd_price_list list;
    const bool *wanted; /* by a tensor's index */
    uint64_t seed;
    const char *folder; /* for states that the device has no room for */
    int64_t file_bytes; /* it is set to the size of those */
} qd_pricing;

/* {first module: [{type's name: price} for each part]}. A price that is not finite is left out. */
json_t *qd_prices(qd_pricing *job, qd_progress progress, qd_error *err);
