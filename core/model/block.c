#include "core/model/block.h"

#include <assert.h>

#include "core/base/memory.h"

enum { OUTER_LINEARS = 3 }; /* embeddings and the head, for a block that holds just those */

qd_mat qd_weights_load(const qd_weights *weights, qd_arena *arena, const qd_tensor_spec *spec) {
    qd_device *device = arena->device;
    qd_shape shape = spec->shape;
    if (!shape.cols) {
        qd_mat vector = qd_arena_mat(arena, QD_F32, 1, shape.rows);
        weights->read(weights, device, vector, qd_spec_name(spec).text, (qd_rows){0});
        qd_add_constant(device, vector, spec->offset);
        return vector;
    }
    qd_linear whole = qd_linear_of(spec);
    return qd_linear_read(&whole, arena, weights);
}

static void load_linear(qd_linear *linear, qd_block *block, const qd_weights *weights) {
    qd_arena *arena = &block->arena;
    const qd_tensor_spec *spec = linear->spec;
    bool packed = weights->read_packed && weights->read_packed(weights, arena, linear);
    if (!packed && qd_is_routed(spec))
        linear->place = QD_DENSE_IN_SOURCE;
    else if (!packed)
        linear->weight = qd_weights_load(weights, &block->dense, spec);
    for (qd_module module = {0}; !qd_is_routed(spec) && qd_next_module(&module, spec);) {
        qd_name bias = qd_tensor_name(module.name.text, "bias");
        if (!weights->has(weights, bias.text))
            continue;
        if (!linear->bias)
            linear->bias = qd_arena_floats(arena, spec->shape.rows);
        weights->read(weights, arena->device, qd_vector(linear->bias + module.first, module.rows),
                      bias.text, (qd_rows){0});
    }
}

qd_block *qd_block_new(qd_device *device, const qd_arch *arch, const qd_block_spec *spec) {
    qd_block *block = QD_NEW(qd_block, 1);
    *block = (qd_block){.arch = arch,
                        .spec = spec,
                        .arena = {device},
                        .tensors = QD_NEW(qd_mat, spec->tensor_count),
                        .edited = QD_NEW(bool, spec->tensor_count),
                        .linears = QD_NEW(qd_linear, spec->tensor_count + OUTER_LINEARS),
                        .dense = {device}};
    return block;
}

qd_block *qd_block_open(qd_device *device, const qd_weights *weights, int32_t index) {
    const qd_arch *arch = &weights->arch;
    qd_block *block = qd_block_new(device, arch, &arch->blocks[index]);
    QD_EACH_TENSOR (spec, block->spec)
        if (spec->kind == QD_LINEAR) {
            qd_linear *linear = &block->linears[block->linear_count++];
            *linear = qd_linear_in(weights, spec);
            load_linear(linear, block, weights);
        } else {
            block->tensors[spec - block->spec->tensors] =
                qd_weights_load(weights, &block->arena, spec);
        }
    if (index + 1 < arch->block_count && !device->count)
        qd_weights_read_ahead(weights, block->spec[1].first_layer, block->spec[1].layer_count);
    return block;
}

static void hold(qd_block *block, qd_linear *linear) {
    qd_arena *arena = qd_linear_is_dense(linear) ? &block->dense : &block->arena;
    *linear = qd_linear_group(linear, arena, 0, linear->shape.experts);
}

void qd_block_hold(qd_block *block) {
    for (int32_t i = 0; i < block->linear_count; i++)
        hold(block, &block->linears[i]);
}

qd_block *qd_block_load(qd_device *device, const qd_weights *weights, int32_t index) {
    qd_block *block = qd_block_open(device, weights, index);
    if (!device->budget.grouped)
        qd_block_hold(block);
    return block;
}

const qd_linear *qd_block_linear(const qd_block *block, const qd_tensor_spec *spec) {
    const qd_linear *linear = block->linears;
    while (linear->spec && linear->spec->index != spec->index)
        linear++;
    assert(linear->spec);
    return linear;
}

static int32_t place_of(const qd_block *block, const qd_tensor_spec *spec) {
    int32_t place = spec->index - block->spec->tensors->index;
    assert(place >= 0 && place < block->spec->tensor_count && spec->kind != QD_LINEAR);
    return place;
}

qd_mat qd_block_tensor(const qd_block *block, const qd_tensor_spec *spec) {
    return block->tensors[place_of(block, spec)];
}

qd_mat qd_block_edit(qd_block *block, const qd_tensor_spec *spec) {
    block->edited[place_of(block, spec)] = true;
    return qd_block_tensor(block, spec);
}

static int64_t held_bytes(const qd_block *block) {
    return qd_arena_bytes(&block->arena) + qd_arena_bytes(&block->dense);
}

static void prepack(qd_block *block) {
    for (qd_linear *l = block->linears; l < block->linears + block->linear_count; l++) {
        if (!qd_linear_is_dense(l))
            hold(block, l);
        qd_linear_prepack(l, &block->arena);
    }
    qd_arena_free(&block->dense);
}

int64_t qd_block_settle(qd_block *block, int64_t room) {
    const qd_device *device = block->arena.device;
    int64_t prepacked = qd_arena_bytes(&block->arena), plain = held_bytes(block);
    bool useful = true;
    for (const qd_linear *l = block->linears; l < block->linears + block->linear_count; l++) {
        int64_t bytes = qd_linear_prepacked_bytes(device, l);
        int64_t away = qd_linear_away_bytes(device, l);
        prepacked += bytes + (qd_linear_is_dense(l) ? 0 : away);
        plain += away;
        useful &= bytes > 0;
    }
    if (useful && prepacked <= room)
        prepack(block);
    else if (plain <= room)
        qd_block_hold(block);
    else if (held_bytes(block) > room)
        return 0;
    return held_bytes(block);
}

void qd_block_free(qd_block *block) {
    if (!block)
        return;
    for (int32_t i = 0; i < block->linear_count; i++)
        qd_linear_free_codes(&block->linears[i]);
    qd_weights_close(block->owned);
    qd_arena_free(&block->arena);
    qd_arena_free(&block->dense);
    free(block->tensors);
    free(block->edited);
    free(block->linears);
    free(block);
}
