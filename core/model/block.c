#include "core/model/block.h"

#include <assert.h>

#include "core/base/memory.h"

enum { OUTER_LINEARS = 2 }; /* the embedding and the head, for a block that holds just those */

qd_mat qd_weights_load(const qd_weights *weights, qd_arena *arena, const qd_tensor_spec *spec) {
    qd_device *device = arena->device;
    qd_shape shape = spec->shape;
    if (!shape.cols) {
        qd_mat vector = qd_arena_mat(arena, QD_F32, 1, shape.rows);
        weights->read(weights, device, vector, qd_spec_name(spec).text, (qd_rows){0});
        qd_add_constant(device, vector, spec->offset);
        return vector;
    }
    qd_mat stack = qd_arena_mat(arena, device->work, shape.rows, shape.cols);
    for (qd_module module = {0}; qd_next_module(&module, spec);)
        weights->read(weights, device, qd_mat_rows(stack, module.first, module.rows),
                      qd_tensor_name(module.name.text, "weight").text, (qd_rows){0});
    return stack;
}

static void load_linear(qd_linear *linear, qd_block *block, const qd_weights *weights) {
    qd_arena *arena = &block->arena;
    const qd_tensor_spec *spec = linear->spec;
    if (!weights->read_packed || !weights->read_packed(weights, arena, linear))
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

qd_block *qd_block_load(qd_device *device, const qd_weights *weights, int32_t index) {
    const qd_arch *arch = &weights->arch;
    qd_block *block = qd_block_new(device, arch, &arch->blocks[index]);
    QD_EACH_TENSOR (spec, block->spec)
        if (spec->kind == QD_LINEAR) {
            qd_linear *linear = &block->linears[block->linear_count++];
            *linear = qd_linear_of(spec);
            load_linear(linear, block, weights);
        } else {
            block->tensors[spec - block->spec->tensors] =
                qd_weights_load(weights, &block->arena, spec);
        }
    if (index + 1 < arch->block_count && !device->count)
        qd_weights_read_ahead(weights, block->spec[1].first_layer, block->spec[1].layer_count);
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

int64_t qd_block_settle(qd_block *block, int64_t room) {
    int64_t prepacked = qd_arena_bytes(&block->arena);
    bool useful = true;
    for (int32_t i = 0; i < block->linear_count; i++) {
        int64_t bytes = qd_linear_prepacked_bytes(block->arena.device, &block->linears[i]);
        prepacked += bytes;
        useful &= bytes > 0;
    }
    if (useful && prepacked <= room) {
        for (int32_t i = 0; i < block->linear_count; i++)
            qd_linear_prepack(&block->linears[i], &block->arena);
        qd_arena_free(&block->dense);
        return qd_arena_bytes(&block->arena);
    }
    int64_t plain = qd_arena_bytes(&block->arena) + qd_arena_bytes(&block->dense);
    return plain <= room ? plain : 0;
}

void qd_block_free(qd_block *block) {
    if (!block)
        return;
    qd_arena_free(&block->arena);
    qd_arena_free(&block->dense);
    free(block->tensors);
    free(block->edited);
    free(block->linears);
    free(block);
}
