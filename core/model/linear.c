#include "core/model/linear.h"

#include "kernels/math/pack.h"

static bool changes_input(const qd_linear *linear) {
    const qd_quantizer *input = &linear->input;
    return input->grid.bits || input->transform.scale || input->transform.left;
}

/* With one symmetric scale per token and one per row, both scales come out of the sum. */
static bool runs_on_integers(const qd_linear *linear) {
    return !linear->weight.data && linear->input.grid.bits && !linear->input.grid.group &&
           linear->packed.grid.symmetric && !linear->packed.grid.group;
}

static void integer_product(qd_device *device, qd_mat out, const qd_linear *linear, qd_mat in,
                            bool accumulate) {
    qd_quantized x = {.codes = qd_scratch(device, QD_U8, in.rows, in.cols),
                      .scales = qd_scratch(device, QD_F32, in.rows, 1)};
    device->ops->quantize(x, in, linear->input);
    device->ops->matmul_integer(out, x.codes, x.scales.data, linear->input.grid.bits,
                                linear->packed, accumulate);
}

static void float_product(qd_device *device, qd_mat out, const qd_linear *linear, qd_mat in,
                          bool accumulate) {
    qd_mat weight = linear->weight;
    if (!weight.data) {
        weight = qd_scratch(device, device->work, out.cols, in.cols);
        device->ops->unpack(weight, linear->packed);
    }
    device->ops->matmul(out, in, weight, QD_TRANSPOSE_B | (accumulate ? QD_ACCUMULATE : 0));
}

qd_linear_input qd_linear_forward(qd_device *device, qd_mat out, const qd_linear *linear, qd_mat in,
                                  bool accumulate) {
    qd_linear_input input = {in, runs_on_integers(linear) ? (qd_mat){0} : in};
    if (input.quantized.data && changes_input(linear)) {
        input.quantized = qd_scratch(device, device->work, in.rows, in.cols);
        device->ops->quantize((qd_quantized){input.quantized}, in, linear->input);
    }
    qd_mark mark = qd_scratch_mark(device);
    if (input.quantized.data)
        float_product(device, out, linear, input.quantized, accumulate);
    else
        integer_product(device, out, linear, in, accumulate);
    qd_scratch_rewind(device, mark);
    if (linear->bias)
        device->ops->add_bias(out, linear->bias);
    return input;
}

qd_mat qd_linear_backward(qd_device *device, const qd_linear *linear, qd_linear_input input,
                          qd_mat d_out, bool wanted) {
    const qd_ops *ops = device->ops;
    qd_mat d_in = qd_scratch(device, device->work, input.raw.rows, input.raw.cols);
    if (d_out.type != device->work) {
        qd_mat narrowed = qd_scratch(device, device->work, d_out.rows, d_out.cols);
        ops->copy(narrowed, d_out);
        d_out = narrowed;
    }
    if (linear->grad.weight.data)
        ops->matmul(linear->grad.weight, d_out, input.quantized, QD_TRANSPOSE_A);
    ops->matmul(d_in, d_out, linear->weight, 0);
    if (changes_input(linear))
        ops->quantize_backward(wanted ? d_in : (qd_mat){0}, linear->grad.transform,
                               linear->grad.clips, d_in, input.raw, linear->input);
    return d_in;
}

qd_packed qd_packed_new(qd_arena *arena, qd_shape shape, qd_grid grid) {
    int64_t groups = shape.cols / qd_grid_group(grid, shape.cols);
    qd_packed packed = {.grid = grid, .cols = shape.cols};
    packed.words = qd_arena_mat(arena, QD_I32, shape.rows, qd_packed_words(shape.cols, grid.bits));
    packed.scales = qd_arena_mat(arena, QD_F32, shape.rows, groups);
    if (!grid.symmetric)
        packed.zeros = qd_arena_mat(arena, QD_F32, shape.rows, groups);
    return packed;
}
