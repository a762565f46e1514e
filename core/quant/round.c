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
static float scale_unit(qd_device *device, const qd_linear *linear, int64_t first, int64_t rows,
                        qd_grid grid) {
    int64_t cols = linear->shape.cols;
    qd_mark mark = qd_scratch_mark(device);
    float *columns = qd_arena_floats(&device->scratch, cols), most = 0x1p-60F;
    qd_mark shared = qd_scratch_mark(device);
    for (int32_t expert = 0; expert < linear->shape.experts; expert++) {
        qd_mat weight = qd_linear_group(linear, &device->scratch, expert, 1).weight;
        device->ops->column_absmax(columns, qd_mat_block(weight, first, 0, rows, cols));
        qd_scratch_rewind(device, shared);
    }
    QD_AUTOFREE float *host = QD_NEW(float, cols);
    qd_device_read(device, host, columns, (size_t)cols * 4);
    qd_scratch_rewind(device, mark);
    for (int64_t j = 0; j < cols; j++)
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
        if (grid.grid.scaling == QD_E4M3_SCALE && qd_linear_is_dense(linear))
            grid.grid.unit = scale_unit(arena->device, linear, first, rows, grid.grid);
        qd_linear_add_band(linear, arena, grid, rows);
    }
}

void qd_round_prepare(qd_arena *arena, qd_target *target) {
    fold_transform(arena->device, target);
    qd_add_bands(target->linear, arena, target->grids);
    qd_linear_start_codes(arena->device, target->linear);
}

qd_target qd_target_group(qd_linear *group, qd_device *device, const qd_target *target,
                          int32_t first, int32_t count) {
    *group = qd_linear_group(target->linear, &device->scratch, first, count);
    qd_target own = {.linear = group,
                     .grids = target->grids,
                     .quantizer = target->quantizer,
                     .importance = qd_mat_rows(target->importance, first, count)};
    qd_mat clips = qd_mat_of(target->quantizer.clips, QD_F32, 0, 2);
    own.quantizer.clips = qd_expert_rows(clips, target->linear->shape, first, count).data;
    return own;
}

void qd_round_rows(qd_device *device, qd_packed packed, qd_mat weight, qd_quantizer quantizer,
                   qd_block_rounding how) {
    const qd_ops *ops = device->ops;
    qd_mark mark = qd_scratch_mark(device);
    qd_quantized out = {.codes = qd_scratch(device, QD_U8, weight.rows, weight.cols),
                        .scales = packed.scales,
                        .zeros = packed.zeros};
    qd_grid grid = quantizer.grid = packed.grid;
    if (qd_grid_has_blocks(grid)) {
        ops->round_blocks(out, weight, grid, how);
    } else {
        if (how.searches)
            ops->search(out, weight, grid, how.importance);
        else /* the codes that come with these scales can stand, since learned clips also clamp */
            ops->quantize(out, weight, quantizer);
        if (how.factored.factors.data)
            ops->round_columns(out, weight, grid, how.factored);
        else if (how.searches)
            ops->encode(out, weight, grid);
    }
    ops->pack(packed.words, out.codes, grid.bits);
    qd_scratch_rewind(device, mark);
}

void qd_round_bands(qd_device *device, const qd_target *target, bool clip_search) {
    const qd_linear *linear = target->linear;
    for (const qd_band *band = linear->bands; band < linear->bands + linear->band_count; band++)
        qd_round_rows(
            device, band->packed, qd_mat_rows(linear->weight, band->first, band->packed.words.rows),
            target->quantizer,
            (qd_block_rounding){.importance = target->importance, .searches = clip_search});
}

void qd_round_nearest(qd_arena *arena, qd_target *target, bool clip_search) {
    qd_device *device = arena->device;
    qd_round_prepare(arena, target);
    qd_mark mark = qd_scratch_mark(device);
    for (int32_t expert = 0; expert < target->linear->shape.experts; expert++) {
        qd_linear group;
        qd_target own = qd_target_group(&group, device, target, expert, 1);
        qd_round_bands(device, &own, clip_search);
        qd_linear_save_codes(device, target->linear, &group);
        qd_scratch_rewind(device, mark);
    }
    qd_linear_drop_weight(target->linear);
}
