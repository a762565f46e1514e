/* From hidden states to choices of tokens, a few rows of logits at a time. */
#pragma once

#include "core/model/model.h"

enum { QD_LOGIT_ROWS = 512 }; /* that are on the device at once */

typedef struct {
    float temperature; /* 0: the top token */
    bool filtered;     /* Dream's way: scores also come from the tempered, filtered distribution */
    float top_p;
    int32_t top_k;
} qd_sampling;

typedef struct {
    qd_model *model;
    qd_mat hidden;
    qd_choice *choices; /* on the host, one per row */
} qd_prediction;

typedef struct {
    float kl, squared;
} qd_distance;

/* `draws` is on the host, one per row, or NULL where nothing is sampled and no target is wanted. */
void qd_predict(qd_prediction prediction, const qd_draw *draws, qd_sampling sampling);

/* Several models' top tokens for the same rows, and how far each later one is from the first.
 * `distances` is [count - 1, rows]. */
void qd_predict_beside(qd_distance *distances, const qd_prediction *predictions, int count,
                       const qd_draw *draws);
