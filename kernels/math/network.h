/* The element-wise arithmetic of a transformer block and of its optimizer. */
#pragma once

#include "kernels/math/scalar.h"

/* Each is x sigmoid(p(x)). For SiLU, p(x) = x. GELU's tanh form (arXiv 1606.08415) is
 * x (1 + tanh u) / 2 = x sigmoid(2 u), where u = sqrt(2 / pi) (x + 0.044715 x^3). The last is
 * the sigmoid alone. */
typedef enum { QD_SILU, QD_GELU_TANH, QD_SIGMOID } qd_activation;

typedef struct {
    float sigmoid; /* of p(x) */
    float slope;   /* x p'(x) */
} qd_gating;

QD_INLINE qd_gating qd_gating_at(qd_activation activation, float x) {
    float p = x, slope = x;
    if (activation == QD_GELU_TANH) {
        /* The sigmoid is under 1e-18 at -7.5. By -10 it would be subnormal, and so slow. */
        x = QD_MAX(-7.5F, x);
        float linear = 1.59576912F * x, cubic = 0.0713548163F * x * x * x;
        p = linear + cubic;
        slope = linear + 3 * cubic;
    }
    qd_gating gating = {qd_sigmoid(p), slope};
    return gating;
}

QD_INLINE float qd_glu(qd_activation activation, float gate, float up) {
    return (activation == QD_SIGMOID ? 1 : gate) * qd_gating_at(activation, gate).sigmoid * up;
}

QD_INLINE void qd_glu_backward(qd_activation activation, float gate, float up, float dy,
                               float *d_gate, float *d_up) {
    qd_gating at = qd_gating_at(activation, gate);
    bool alone = activation == QD_SIGMOID;
    *d_gate = dy * up * at.sigmoid * (alone ? 1 - at.sigmoid : 1 + at.slope * (1 - at.sigmoid));
    *d_up = dy * (alone ? 1 : gate) * at.sigmoid;
}

/* limit tanh(x / limit) */
QD_INLINE float qd_soft_cap(float x, float limit) {
    return limit * (2 * qd_sigmoid(2 * x / limit) - 1);
}

QD_INLINE void qd_rotate(float *first, float *second, float cosine, float sine) {
    float a = *first, b = *second;
    *first = a * cosine - b * sine;
    *second = b * cosine + a * sine;
}

/* Which keys a query sees. */
typedef struct {
    bool causal;
    int32_t window; /* causal only: the last so many keys, its own included; 0: all */
    int32_t block;  /* causal only: it also sees the rest of its own block of so many; 0: none */
    bool from_end;  /* blocks are counted back from the last key, and not on from the first */
    bool last_only; /* with from_end: only the last block sees ahead */
} qd_mask;

/* How many positions of its block come before `position`, counting any that lie before 0. */
QD_INLINE int32_t qd_place_in_block(qd_mask mask, int32_t position, int32_t keys) {
    if (!mask.block)
        return 0;
    return (mask.from_end ? position + mask.block - keys % mask.block : position) % mask.block;
}

QD_INLINE int32_t qd_block_start(qd_mask mask, int32_t position, int32_t keys) {
    int32_t start = position - qd_place_in_block(mask, position, keys);
    return mask.causal && start > 0 ? start : 0;
}

QD_INLINE int32_t qd_block_end(qd_mask mask, int32_t position, int32_t keys) {
    int32_t end = position - qd_place_in_block(mask, position, keys) + QD_MAX(mask.block, 1);
    return mask.causal && end < keys ? end : keys;
}

QD_INLINE bool qd_sees_only_back(qd_mask mask, int32_t position, int32_t keys) {
    return mask.last_only && position < keys - mask.block;
}

/* The first query that sees the key at `position`. */
QD_INLINE int32_t qd_mask_first_query(qd_mask mask, int32_t position, int32_t keys) {
    return qd_sees_only_back(mask, position, keys) ? position
                                                   : qd_block_start(mask, position, keys);
}

/* The query at `position` sees keys qd_mask_first .. qd_mask_end - 1. A block has the window of its
 * first query. */
QD_INLINE int32_t qd_mask_first(qd_mask mask, int32_t position, int32_t keys) {
    int32_t start = mask.window ? qd_mask_first_query(mask, position, keys) : 0;
    return mask.window && start >= mask.window ? start - mask.window + 1 : 0;
}

QD_INLINE int32_t qd_mask_end(qd_mask mask, int32_t position, int32_t keys) {
    return qd_sees_only_back(mask, position, keys) ? position + 1
                                                   : qd_block_end(mask, position, keys);
}

typedef struct {
    int32_t step;    /* from 1 */
    float annealing; /* a parameter's rate is final_rate + (its own - final_rate) * annealing */
    float final_rate;
    float decay;
} qd_adamw;

/* AdamW's two bias corrections, with betas of 0.9 and 0.999. */
QD_INLINE void qd_adamw_corrections(qd_adamw adamw, float *first, float *second) {
    *first = (float)(1 - pow(0.9, adamw.step));
    *second = (float)(1 - pow(0.999, adamw.step));
}

QD_INLINE float qd_adamw_update(qd_adamw adamw, float first, float second, float value, float grad,
                                float own_rate, float *mean, float *square) {
    float rate = adamw.final_rate + (own_rate - adamw.final_rate) * adamw.annealing;
    *mean = 0.9F * *mean + 0.1F * grad;
    *square = 0.999F * *square + 0.001F * grad * grad;
    return value * (1 - rate * adamw.decay) -
           rate * (*mean / first) / (sqrtf(*square / second) + 1e-8F);
}
