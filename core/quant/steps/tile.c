/* llama.cpp's Gated DeltaNet takes value heads in another order: head h reads key head h % key
 * heads. A block of a GGUF type spans several heads' columns, so they must be in that order before
 * they are rounded. This is a view of the source that computes the same function. */
#include "core/base/memory.h"
#include "core/quant/step.h"

typedef struct {
    qd_weights weights;
    const qd_weights *source;
} tiled;

static int64_t source_head(qd_delta_spec delta, int64_t head) {
    return head % delta.key_heads * (delta.heads / delta.key_heads) + head / delta.key_heads;
}

static void read_columns(const tiled *t, qd_device *device, qd_mat into, const char *name,
                         qd_rows rows) {
    qd_delta_spec delta = t->weights.arch.delta;
    qd_mark mark = qd_scratch_mark(device);
    qd_mat m = qd_scratch(device, into.type, into.rows, into.cols);
    t->source->read(t->source, device, m, name, rows);
    for (int64_t head = 0, size = delta.value_dim; head < delta.heads; head++)
        device->ops->copy(qd_mat_cols(into, head * size, size),
                          qd_mat_cols(m, source_head(delta, head) * size, size));
    qd_scratch_rewind(device, mark);
}

/* NULL unless the tensor has value heads. */
static const qd_tensor_spec *find(qd_module *module, const qd_arch *arch, const char *name) {
    int32_t layer = qd_tensor_layer(arch, name);
    if (layer == QD_NO_LAYER)
        return NULL;
    QD_EACH_TENSOR (spec, &arch->blocks[layer])
        for (*module = (qd_module){0}; spec->value_head && qd_next_module(module, spec);)
            if (strcmp(qd_tensor_name(module->name.text, spec->suffix).text, name) == 0)
                return spec;
    return NULL;
}

/* A tensor that has value heads is read whole. */
static void read_rows(const qd_weights *self, qd_device *device, qd_mat into, const char *name,
                      qd_rows rows) {
    const tiled *t = (const tiled *)self;
    qd_module module;
    const qd_tensor_spec *spec = find(&module, &self->arch, name);
    if (!spec) {
        t->source->read(t->source, device, into, name, rows);
    } else if (spec->reads == QD_READS_HEADS) {
        read_columns(t, device, into, name, rows);
    } else {
        int64_t size = spec->value_head, first = module.rows - size * self->arch.delta.heads;
        if (!spec->shape.cols)
            into = qd_reshaped(into, 1);
        if (first)
            t->source->read(t->source, device, qd_mat_rows(into, 0, first), name, (qd_rows){0});
        for (int64_t head = 0; head < self->arch.delta.heads; head++)
            t->source->read(t->source, device, qd_mat_rows(into, first + head * size, size), name,
                            (qd_rows){first + source_head(self->arch.delta, head) * size});
    }
}

static bool has(const qd_weights *self, const char *name) {
    const qd_weights *source = ((const tiled *)self)->source;
    return source->has(source, name);
}

static void read_ahead(const qd_weights *self, int32_t first_layer, int32_t count) {
    qd_weights_read_ahead(((const tiled *)self)->source, first_layer, count);
}

static void close_tiled(qd_weights *self) {
    free(self);
}

static qd_weights *view(const qd_weights *source, qd_device *device, const qd_recipe *recipe) {
    (void)device;
    (void)recipe;
    if (source->arch.delta.heads == source->arch.delta.key_heads)
        return NULL;
    tiled *t = QD_NEW(tiled, 1);
    *t = (tiled){.weights = {.arch = source->arch,
                             .has = has,
                             .read = read_rows,
                             .close = close_tiled,
                             .read_ahead = read_ahead},
                 .source = source};
    t->weights.arch.tiled_heads = true;
    return &t->weights;
}

static unsigned traits(const qd_recipe *recipe) {
    return recipe->tiles_heads ? QD_RUNS : 0;
}

const qd_step qd_tile_step = {.traits = traits, .view = view};
