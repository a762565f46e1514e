/* Choosing a token's experts. */
#pragma once

#include "kernels/math/scalar.h"

typedef struct {
    int32_t top_k;
    bool sigmoid;    /* scores are sigmoids, not one softmax */
    bool normalize;  /* the chosen scores are divided by their sum */
    float scale;     /* and then multiplied by this */
    float sharpness; /* multiplies the logits */
    /* The experts lie in `groups` equal runs, and only the best `top_groups` are chosen from. */
    int32_t groups, top_groups;
} qd_router;

/* A group is as good as the sum of its two best ranks, as in DeepSeek-V3. */
QD_INLINE float qd_group_rank(const float *scores, const float *bias, int32_t first, int32_t size) {
    float best = -INFINITY, second = -INFINITY;
    for (int32_t e = first; e < first + size; e++) {
        float rank = scores[e] + (bias ? bias[e] : 0.0F);
        second = QD_MAX(second, QD_MIN(rank, best));
        best = QD_MAX(best, rank);
    }
    return best + second;
}

/* Gives the scores of the worst group that is left -infinity. Of equals, the last goes. */
QD_INLINE void qd_drop_group(float *scores, const float *bias, int32_t count, int32_t size) {
    int32_t worst = 0;
    float worst_rank = INFINITY;
    for (int32_t first = 0; first < count; first += size) {
        float rank = qd_group_rank(scores, bias, first, size);
        bool worse = scores[first] >= 0 && rank <= worst_rank;
        worst = worse ? first : worst;
        worst_rank = worse ? rank : worst_rank;
    }
    for (int32_t e = worst; e < worst + size; e++)
        scores[e] = -INFINITY;
}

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
    for (int32_t left = router.groups; left > router.top_groups; left--)
        qd_drop_group(logits, bias, count, count / router.groups);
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
