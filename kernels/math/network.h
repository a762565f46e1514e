/* The element-wise arithmetic of a transformer block and of its optimizer. */
#pragma once

#include "kernels/math/scalar.h"

QD_INLINE float qd_swiglu(float gate, float up) {
    return gate * qd_sigmoid(gate) * up;
}

QD_INLINE void qd_swiglu_backward(float gate, float up, float dy, float *d_gate, float *d_up) {
    float sigmoid = qd_sigmoid(gate);
    *d_gate = dy * up * sigmoid * (1 + gate * (1 - sigmoid));
    *d_up = dy * gate * sigmoid;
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
} qd_mask;

/* The query at `position` sees keys qd_mask_first .. qd_mask_end - 1. */
QD_INLINE int32_t qd_mask_first(qd_mask mask, int32_t position) {
    return mask.window && position >= mask.window ? position - mask.window + 1 : 0;
}

QD_INLINE int32_t qd_mask_end(qd_mask mask, int32_t position, int32_t keys) {
    return mask.causal ? position + 1 : keys;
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
