/* One linear, forward and backward, whether it is dense or packed. */
#pragma once

#include "core/model/weights.h"

/* A linear's input before and after its quantizer. They are the same matrix where it has none;
 * `quantized` is absent where the product ran on integers. */
typedef struct {
    qd_mat raw, quantized;
} qd_linear_input;

/* out (real) = linear(in), or += with `accumulate`. `in` is work. Takes scratch. */
qd_linear_input qd_linear_forward(qd_device *device, qd_mat out, const qd_linear *linear, qd_mat in,
                                  bool accumulate);

/* Fills linear->grad and returns the gradient of the raw input (work), unless it is not
 * `wanted`. d_out is real. The weight must be dense. Takes scratch. */
qd_mat qd_linear_backward(qd_device *device, const qd_linear *linear, qd_linear_input input,
                          qd_mat d_out, bool wanted);

/* Activations are symmetric, with one scale per token. */
static inline qd_grid qd_activation_grid(int32_t bits) {
    return (qd_grid){.bits = bits, .symmetric = true, .scale_type = QD_F32};
}

/* Room for a packed weight. */
qd_packed qd_packed_new(qd_arena *arena, qd_shape shape, qd_grid grid);
