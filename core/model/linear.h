/* One linear, forward and backward, whether it is dense or packed. */
#pragma once

#include "core/model/weights.h"

static inline qd_linear qd_linear_of(const qd_tensor_spec *spec) {
    return (qd_linear){.spec = spec, .shape = spec->shape};
}

/* The same for some rows of an embedding or a head. */
static inline qd_linear qd_linear_piece(const qd_tensor_spec *spec, int64_t rows) {
    return (qd_linear){.spec = spec,
                       .shape = {.rows = rows, .cols = spec->shape.cols, .experts = 1}};
}

/* To be read from `source`, where a pool stays. */
static inline qd_linear qd_linear_in(const qd_weights *source, const qd_tensor_spec *spec) {
    return (qd_linear){.spec = spec,
                       .shape = spec->shape,
                       .place = qd_is_routed(spec) ? QD_PACKED_IN_SOURCE : QD_HELD,
                       .source = source};
}

/* Whether it runs on an unquantized weight. */
static inline bool qd_linear_is_dense(const qd_linear *linear) {
    return linear->weight.data || linear->place == QD_DENSE_IN_SOURCE;
}

/* qd_next_module, for a whole linear or a group. Rows count from its first. */
bool qd_linear_next_module(qd_module *module, const qd_linear *linear);
/* The dense weight of a whole linear or of a group, as work. */
qd_mat qd_linear_read(const qd_linear *linear, qd_arena *arena, const qd_weights *source);

/* Some of its experts, held: a view, or else a copy in `arena`. Of a pool that is being rounded,
 * that has the dense weight and room for the codes. */
qd_linear qd_linear_group(const qd_linear *linear, qd_arena *arena, int32_t first, int32_t count);
/* What all of its experts would take of that arena. */
int64_t qd_linear_away_bytes(const qd_device *device, const qd_linear *linear);

/* To round a pool that is away: room on the host for its band, each group's codes into that, and
 * the end of that room. These do nothing for a linear that is held. */
void qd_linear_start_codes(const qd_device *device, qd_linear *linear);
void qd_linear_save_codes(const qd_device *device, const qd_linear *linear, const qd_linear *group);
void qd_linear_free_codes(qd_linear *linear);
/* Once it is rounded, makes it run on its codes. */
void qd_linear_drop_weight(qd_linear *linear);

/* `offsets`, on the host, divides the rows of inputs and outputs among the experts (see routing.h).
 * It is NULL for a linear that is not routed. */

/* The quantized input has codes and scales where the product runs on integers, and values where it
 * does not or gradients need them. They are `shifted` itself where the linear has no quantizer. */
typedef struct {
    qd_mat raw, shifted; /* work; before and after its offset */
    qd_quantized quantized;
} qd_linear_input;

/* Whether a product of values on these two grids can be summed in integers. */
bool qd_multiplies_codes(qd_grid input, qd_grid weight);

/* Both take scratch. */
qd_mat qd_linear_shift(qd_device *device, const qd_linear *linear, qd_mat in);
qd_linear_input qd_linear_prepare(qd_device *device, const qd_linear *linear, qd_mat in,
                                  bool for_gradients);
/* out (real) = linear(input), or += with `accumulate`. */
void qd_linear_forward(qd_device *device, qd_mat out, const qd_linear *linear,
                       qd_linear_input input, const int32_t *offsets, bool accumulate);

/* Fills linear->grad, adding to a routed one's weight gradient, and returns the gradient of the raw
 * input (work) if it is `wanted`. d_out is real. The weight must be dense. Takes scratch. */
qd_mat qd_linear_backward(qd_device *device, const qd_linear *linear, qd_linear_input input,
                          const int32_t *offsets, qd_mat d_out, bool wanted);

/* For a linear that only runs forward from now on. The size is 0 where the device has no use for
 * that. The dense weight is then no longer needed. A packed one must be held. */
int64_t qd_linear_prepacked_bytes(const qd_device *device, const qd_linear *linear);
void qd_linear_prepack(qd_linear *linear, qd_arena *arena);

/* Views: one expert's rows of an input or output, and some experts' rows of a weight. */
qd_mat qd_expert_entries(qd_mat m, const int32_t *offsets, int32_t expert);
qd_mat qd_expert_rows(qd_mat m, qd_shape shape, int32_t first, int32_t count);
qd_packed qd_packed_rows(qd_packed packed, int64_t first, int64_t count);

/* Adds the next `rows` of a packed weight, with room for them unless it is away. */
qd_band *qd_linear_add_band(qd_linear *linear, qd_arena *arena, qd_typed_grid grid, int64_t rows);
/* A view of packed rows that lie in one band. */
qd_packed qd_linear_packed_rows(const qd_linear *linear, int64_t first, int64_t count);
/* out (real) = the packed weights of the experts from `first` on. */
void qd_linear_unpack(const qd_device *device, qd_mat out, const qd_linear *linear, int32_t first);
