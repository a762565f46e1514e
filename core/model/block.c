#include "core/model/block.h"

#include "core/base/memory.h"
#include "core/model/linear.h"

/* The layers before the first pool are a block each. */
static int32_t lone_layers(const qd_arch *arch) {
    return arch->experts.share > 1 ? QD_MIN(arch->experts.first_layer, arch->layers) : arch->layers;
}

int32_t qd_block_count(const qd_arch *arch) {
    int32_t lone = lone_layers(arch);
    return lone == arch->layers
               ? lone
               : lone + (int32_t)qd_ceil_div(arch->layers - lone, arch->experts.share);
}

qd_layer_range qd_block_layers(const qd_arch *arch, int32_t index) {
    int32_t lone = lone_layers(arch), first = lone + (index - lone) * arch->experts.share;
    return index < lone
               ? (qd_layer_range){index, 1}
               : (qd_layer_range){first, QD_MIN(arch->experts.share, arch->layers - first)};
}

float *qd_weights_vector(const qd_weights *weights, qd_arena *arena, const char *module,
                         const char *suffix, int64_t size) {
    qd_mat vector = qd_arena_mat(arena, QD_F32, 1, size);
    weights->read(weights, arena->device, vector, qd_tensor_name(module, suffix).text,
                  (qd_rows){0});
    return vector.data;
}

qd_mat qd_weights_stack(const qd_weights *weights, qd_arena *arena, qd_shape shape) {
    qd_mat stack = qd_arena_mat(arena, arena->device->work, shape.rows, shape.cols);
    qd_slice slice;
    for (int i = 0; qd_arch_slice(&slice, &weights->arch, shape, i); i++)
        weights->read(weights, arena->device, qd_mat_rows(stack, slice.first, slice.rows),
                      qd_tensor_name(slice.module.text, "weight").text, (qd_rows){0});
    return stack;
}

static void load_linear(qd_linear *linear, qd_block *block, const qd_weights *weights) {
    qd_arena *arena = &block->arena;
    qd_device *device = arena->device;
    qd_shape shape = linear->shape;
    if (!weights->read_packed || !weights->read_packed(weights, arena, linear))
        linear->weight = qd_weights_stack(weights, &block->dense, shape);
    qd_slice slice;
    for (int i = 0; qd_arch_slice(&slice, &weights->arch, shape, i); i++) {
        qd_name bias = qd_tensor_name(slice.module.text, "bias");
        if (qd_site_is_routed(shape.site) || !weights->has(weights, bias.text))
            continue;
        if (!linear->bias)
            linear->bias = qd_arena_floats(arena, shape.rows);
        weights->read(weights, device, qd_vector(linear->bias + slice.first, slice.rows), bias.text,
                      (qd_rows){0});
    }
}

static float *load_norm(qd_block *block, const qd_weights *weights, int32_t layer,
                        const char *module, int64_t size) {
    return qd_weights_vector(weights, &block->arena,
                             qd_layer_module(block->arch, layer, module).text, "weight", size);
}

static void load_router(qd_layer *layer, qd_block *block, const qd_weights *weights) {
    const qd_arch *arch = block->arch;
    const qd_expert_names *names = arch->family->experts;
    qd_device *device = block->arena.device;
    qd_name router = qd_layer_module(arch, layer->index, names->router);
    layer->router = qd_arena_mat(&block->arena, device->work, arch->experts.count, arch->width);
    weights->read(weights, device, layer->router, qd_tensor_name(router.text, "weight").text,
                  (qd_rows){0});
    if (names->router_bias)
        layer->router_bias = qd_weights_vector(weights, &block->arena, router.text,
                                               names->router_bias, arch->experts.count);
}

static void load_layer(qd_layer *layer, qd_block *block, const qd_weights *weights) {
    const qd_arch *arch = block->arch;
    const qd_module_names *names = arch->family->modules;
    layer->attention_norm =
        load_norm(block, weights, layer->index, names->attention_norm, arch->width);
    layer->mlp_norm = load_norm(block, weights, layer->index, names->mlp_norm, arch->width);
    for (int i = 0; arch->family->qk_norm && i < 2; i++)
        layer->qk_norms[i] =
            load_norm(block, weights, layer->index, names->qk_norms[i], arch->head_dim);
    if (arch->routes[layer->index])
        load_router(layer, block, weights);
    for (qd_site site = 0; site < QD_SITES; site++) {
        qd_shape shape = qd_arch_shape(arch, layer->index, site);
        if (shape.layer != layer->index) {
            layer->linears[site] = block->layers[0].linears[site];
        } else if (shape.rows) {
            qd_linear *linear = layer->linears[site] = &block->linears[block->linear_count++];
            linear->shape = shape;
            load_linear(linear, block, weights);
        }
    }
}

qd_block *qd_block_load(qd_device *device, const qd_weights *weights, int32_t index) {
    qd_layer_range range = qd_block_layers(&weights->arch, index);
    qd_block *block = QD_NEW(qd_block, 1);
    *block = (qd_block){&weights->arch,
                        {device},
                        QD_NEW(qd_layer, range.count),
                        range.count,
                        QD_NEW(qd_linear, range.count * QD_SITES),
                        .dense = {device}};
    for (int32_t i = 0; i < range.count; i++) {
        block->layers[i].index = range.first + i;
        load_layer(&block->layers[i], block, weights);
    }
    if (index + 1 < qd_block_count(&weights->arch)) {
        qd_layer_range next = qd_block_layers(&weights->arch, index + 1);
        qd_weights_read_ahead(weights, next.first, next.count);
    }
    return block;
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
    free(block->layers);
    free(block->linears);
    free(block);
}
