/* The head is a linear, and is rounded by GPTQ where the blocks are. An embedding's rows are read
 * one at a time, so nothing can make up for their errors, and it gets the nearest codes. One that
 * is also the head is rounded as the head. */
#include "core/quant/tables.h"

#include "core/base/memory.h"
#include "core/quant/round.h"
#include "core/quant/solver.h"

static double effective_tokens(const qd_stream *stream) {
    if (!stream->weights.data)
        return qd_sequences_rows(stream->samples);
    QD_AUTOFREE float *weights = QD_NEW(float, stream->weights.rows);
    stream->device->ops->download(weights, QD_F32, stream->weights);
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < stream->weights.rows; i++) {
        sum += weights[i];
        squares += (double)weights[i] * weights[i];
    }
    return sum * sum / squares;
}

qd_head_hessian qd_head_hessian_of(const qd_stream *stream, const qd_weights *weights,
                                   const qd_recipe *recipe) {
    const qd_arch *arch = &weights->arch;
    if (!recipe->rounding.gptq || !qd_grids_of(recipe->assignment, qd_arch_head(arch)))
        return (qd_head_hessian){0};
    qd_device *device = stream->device;
    qd_mark mark = qd_scratch_mark(device);
    const float *gain = qd_weights_load(weights, &device->scratch, arch->final_norm).data;
    qd_mat sums = qd_scratch(device, QD_F32, arch->width, arch->width);
    device->ops->zero(sums);
    for (qd_pass pass = {0}; qd_stream_next(stream, &pass);) {
        qd_mat hidden = qd_scratch(device, device->work, pass.rows, arch->width);
        qd_mat weighted = qd_scratch(device, device->work, pass.rows, arch->width);
        device->ops->norm(hidden, qd_residual(arch, qd_pass_open(&pass, stream->input)), gain,
                          arch->width, arch->epsilon);
        device->ops->mix(weighted, hidden, NULL, qd_pass_weights(&pass, stream).data, 1, false);
        qd_multiply(device, sums, weighted, hidden, QD_TRANSPOSE_A | QD_ACCUMULATE | QD_UPPER);
    }
    qd_head_hessian hessian = {QD_NEW(float, sums.rows *sums.cols), effective_tokens(stream)};
    device->ops->download(hessian.sums, QD_F32, sums);
    qd_scratch_rewind(device, mark);
    return hessian;
}

/* A piece at a time, since these are the largest tensors of most models. */
static void round_table(qd_block *block, const qd_weights *weights, const qd_tensor_spec *spec,
                        const qd_recipe *recipe, qd_head_hessian hessian) {
    enum { PIECE_ROWS = 4096 };
    const qd_tensor_grids *grids = qd_grids_of(recipe->assignment, spec);
    if (!grids)
        return;
    qd_device *device = block->arena.device;
    qd_linear *linear = &block->linears[block->linear_count++];
    *linear = qd_linear_of(spec);
    qd_linear_add_band(linear, &block->arena, grids->parts[0], spec->shape.rows);
    qd_mark start = qd_scratch_mark(device);
    qd_shared_rounding rounder = {.device = device, .rounding = recipe->rounding};
    if (hessian.sums) {
        qd_mat sums = qd_scratch(device, QD_F32, spec->shape.cols, spec->shape.cols);
        device->ops->upload(sums, hessian.sums, QD_F32);
        qd_shared_rounding_factor(&rounder, sums, hessian.tokens, grids->parts[0].grid);
    }
    qd_turns turns = {0};
    for (int64_t first = 0; first < spec->shape.rows; first += PIECE_ROWS) {
        int64_t count = QD_MIN(PIECE_ROWS, spec->shape.rows - first);
        QD_TURN (device, &turns, count) {
            qd_mark mark = qd_scratch_mark(device);
            qd_mat rows = qd_scratch(device, QD_F32, count, spec->shape.cols);
            weights->read(weights, device, rows, qd_spec_name(spec).text, (qd_rows){first});
            qd_shared_round(&rounder, qd_linear_packed_rows(linear, first, count), rows);
            qd_scratch_rewind(device, mark);
        }
    }
    qd_scratch_rewind(device, start);
}

qd_block *qd_round_tables(qd_device *device, const qd_weights *weights, const qd_recipe *recipe,
                          qd_head_hessian hessian) {
    static const qd_block_spec outer = {.first_layer = QD_NO_LAYER, .layer_count = 1};
    const qd_arch *arch = &weights->arch;
    qd_block *block = qd_block_new(device, arch, &outer);
    if (!arch->tied)
        round_table(block, weights, arch->embedding, recipe, (qd_head_hessian){0});
    if (arch->layer_inputs.table)
        round_table(block, weights, arch->layer_inputs.table, recipe, (qd_head_hessian){0});
    round_table(block, weights, qd_arch_head(arch), recipe, hessian);
    return block;
}
