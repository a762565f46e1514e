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

/* Adds to linear->grad and returns the gradient of the raw input (work), unless it is not
 * `wanted`. d_out is real. The weight must be dense. Takes scratch. */
qd_mat qd_linear_backward(qd_device *device, const qd_linear *linear, qd_linear_input input,
                          qd_mat d_out, bool wanted);
