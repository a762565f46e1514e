#include "core/quant/round.h"

#include "core/base/memory.h"

static void fold_transform(qd_device *device, qd_target *target) {
    qd_linear *linear = target->linear;
    qd_mark mark = qd_scratch_mark(device);
    if (target->quantizer.transform.left)
        device->ops->quantize((qd_quantized){linear->weight},
                              qd_duplicate(device, linear->weight, device->work),
                              (qd_quantizer){target->quantizer.transform});
    qd_scratch_rewind(device, mark);
    target->quantizer.transform = (qd_transform){0};
}

/* The power of two that puts the largest scale near the top of E4M3's range, with some room for
 * GPTQ's correction. Being exact, it costs no rounding in any loader. */
static float scale_unit(qd_device *device, qd_mat weight, qd_grid grid) {
    qd_mark mark = qd_scratch_mark(device);
    float *columns = qd_arena_floats(&device->scratch, weight.cols), most = 0x1p-60F;
    device->ops->column_absmax(columns, weight);
    QD_AUTOFREE float *host = QD_NEW(float, weight.cols);
    qd_device_read(device, host, columns, (size_t)weight.cols * 4);
    qd_scratch_rewind(device, mark);
    for (int64_t j = 0; j < weight.cols; j++)
        most = fmaxf(most, host[j]);
    return qd_power_below(most / qd_grid_top(grid) / 128);
}

void qd_add_bands(qd_linear *linear, qd_arena *arena, const qd_tensor_grids *assigned) {
    const qd_tensor_spec *spec = linear->spec;
    const qd_typed_grid *grids = assigned->parts;
    for (int32_t part = 0, end = 1; part < spec->part_count; part = end++) {
        while (end < spec->part_count && qd_grids_equal(grids[part], grids[end]))
            end++;
        int64_t first = spec->parts[part].first;
        int64_t rows =
            (end < spec->part_count ? spec->parts[end].first : linear->shape.rows) - first;
        qd_typed_grid grid = grids[part];
        if (grid.grid.scaling == QD_E4M3_SCALE && linear->weight.data)
            grid.grid.unit =
                scale_unit(arena->device, qd_mat_rows(linear->weight, first, rows), grid.grid);
        qd_linear_add_band(linear, arena, grid, rows);
    }
}

void qd_round_prepare(qd_arena *arena, qd_target *target) {
    fold_transform(arena->device, target);
    qd_add_bands(target->linear, arena, target->grids);
}

void qd_fit_scales(qd_device *device, qd_quantized out, qd_mat weight, qd_quantizer quantizer,
                   bool clip_search, qd_mat importance) {
    if (clip_search)
        device->ops->search(out, weight, quantizer.grid, importance);
    else
        device->ops->quantize(out, weight, quantizer);
    if (quantizer.grid.scale_bits)
        device->ops->round_super_blocks(out, quantizer.grid);
}

static void round_rows(qd_device *device, qd_packed packed, qd_mat weight, qd_quantizer quantizer,
                       bool clip_search, qd_mat importance) {
    qd_mark mark = qd_scratch_mark(device);
    qd_quantized out = {.codes = qd_scratch(device, QD_U8, weight.rows, weight.cols),
                        .scales = packed.scales,
                        .zeros = packed.zeros};
    quantizer.grid = packed.grid;
    qd_fit_scales(device, out, weight, quantizer, clip_search, importance);
    /* Otherwise the codes that came with the scales stand, since learned clips also clamp. */
    if (clip_search || packed.grid.scale_bits)
        device->ops->encode(out, weight, packed.grid);
    device->ops->pack(packed.words, out.codes, packed.grid.bits);
    qd_scratch_rewind(device, mark);
}

void qd_round_nearest(qd_arena *arena, qd_target *target, bool clip_search) {
    qd_linear *linear = target->linear;
    qd_round_prepare(arena, target);
    for (const qd_band *band = linear->bands; band < linear->bands + linear->band_count; band++)
        round_rows(arena->device, band->packed,
                   qd_mat_rows(linear->weight, band->first, band->packed.words.rows),
                   target->quantizer, clip_search, target->importance);
    linear->weight = (qd_mat){0};
}

/* A piece at a time, since these are the largest tensors of most models. */
static void round_table(qd_block *block, const qd_weights *weights, const qd_tensor_spec *spec,
                        const qd_recipe *recipe) {
    enum { PIECE_ROWS = 4096 };
    const qd_tensor_grids *grids = qd_grids_of(recipe->assignment, spec);
    if (!grids)
        return;
    qd_device *device = block->arena.device;
    qd_linear *linear = &block->linears[block->linear_count++];
    *linear = qd_linear_of(spec);
    qd_linear_add_band(linear, &block->arena, grids->parts[0], spec->shape.rows);
    for (int64_t first = 0; first < spec->shape.rows; first += PIECE_ROWS) {
        qd_mark mark = qd_scratch_mark(device);
        qd_mat rows = qd_scratch(device, QD_F32, QD_MIN(PIECE_ROWS, spec->shape.rows - first),
                                 spec->shape.cols);
        weights->read(weights, device, rows, qd_spec_name(spec).text, (qd_rows){.first = first});
        round_rows(device, qd_linear_packed_rows(linear, first, rows.rows), rows,
                   (qd_quantizer){.per_row = true}, recipe->rounding.clip_search, (qd_mat){0});
        qd_scratch_rewind(device, mark);
    }
}

qd_block *qd_round_tables(qd_device *device, const qd_weights *weights, const qd_recipe *recipe) {
    static const qd_block_spec outer = {.first_layer = QD_NO_LAYER, .layer_count = 1};
    const qd_arch *arch = &weights->arch;
    qd_block *block = qd_block_new(device, arch, &outer);
    round_table(block, weights, arch->embedding, recipe);
    if (!arch->tied)
        round_table(block, weights, arch->head, recipe);
    return block;
}
