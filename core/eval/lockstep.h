/* Decodes the same prompts with a diffusion model and its quantized form, step by step together. */
#pragma once

#include "core/base/progress.h"
#include "core/model/denoise.h"

enum { QD_TEACHER, QD_QUANTIZED, QD_SIDES };

typedef struct {
    qd_sequences outputs[QD_SIDES]; /* each model's own windows */
    qd_sequences typical;           /* the teacher's first pass of canvases, at the middle step */
} qd_decoded;

/* Returns the diagnostics flips, stability_lag, post_commit and mse_prob. */
json_t *qd_lockstep(qd_decoded *decoded, qd_model *const models[QD_SIDES],
                    const qd_sequences *prompts, qd_decoding settings, qd_progress progress);
void qd_decoded_free(qd_decoded *decoded);
