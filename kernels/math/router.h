/* Choosing a token's experts. */
#pragma once

#include "kernels/math/scalar.h"

typedef struct {
    int32_t top_k;
    bool sigmoid;    /* scores are sigmoids, not one softmax */
    bool normalize;  /* the chosen scores are divided by their sum */
    float scale;     /* and then multiplied by this */
    float sharpness; /* multiplies the logits */
} qd_router;

/* Turns `logits` into scores, in place, and takes the best top_k by score + bias. `bias` may be
 * NULL. Ties go to the lower expert, and even NaN scores give valid experts. */
QD_INLINE void qd_route_row(int32_t *experts, float *shares, float *logits, const float *bias,
                            int32_t count, qd_router router) {
    float most = -INFINITY, total = 0, chosen_total = 0;
    for (int32_t e = 0; e < count; e++)
        most = QD_MAX(most, logits[e]);
    for (int32_t e = 0; e < count; e++)
        logits[e] = router.sigmoid ? qd_sigmoid(router.sharpness * logits[e])
                                   : qd_exp(router.sharpness * (logits[e] - most));
    for (int32_t e = 0; !router.sigmoid && e < count; e++)
        total += logits[e];
    for (int32_t e = 0; !router.sigmoid && e < count; e++)
        logits[e] /= total;
    for (int32_t k = 0; k < router.top_k; k++) {
        int32_t best = 0;
        float best_rank = -INFINITY;
        for (int32_t e = 0; e < count; e++) {
            float rank = logits[e] + (bias ? bias[e] : 0.0F);
            best = rank > best_rank ? e : best;
            best_rank = rank > best_rank ? rank : best_rank;
        }
        experts[k] = best;
        shares[k] = logits[best];
        chosen_total += logits[best];
        logits[best] = -INFINITY;
    }
    for (int32_t k = 0; k < router.top_k; k++)
        shares[k] *= router.normalize ? router.scale / (chosen_total + 1e-20F) : router.scale;
}
