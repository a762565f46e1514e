#include "core/export/gguf/tensors.h"

#include <stdio.h>

#include "core/base/memory.h"
#include "core/export/gguf/dialect.h"

static const char *const linear_names[QD_SITES][3] = {
    {"attn_q", "attn_k", "attn_v"},   {"attn_output"},   {"ffn_gate", "ffn_up"}, {"ffn_down"},
    {"ffn_gate_exps", "ffn_up_exps"}, {"ffn_down_exps"},
};

/* `layer` is -1 outside the layers. */
static void add(qd_gguf_tensors *list, int32_t layer, const char *name, const char *module,
                qd_gguf_tensor t) {
    const char *suffix = t.role == QD_GGUF_BIAS ? "bias" : "weight";
    t.source = qd_tensor_name(module, suffix);
    t.name = qd_tensor_name(name, suffix);
    if (layer >= 0)
        snprintf(t.name.text, sizeof t.name.text, "blk.%d.%s.%s", layer, name, suffix);
    list->items = qd_grow(list->items, &list->capacity, list->count + 1, sizeof t);
    list->items[list->count++] = t;
}

static void add_floats(qd_gguf_tensors *list, const qd_arch *arch, int32_t layer, const char *name,
                       const char *module, int64_t cols, int64_t rows) {
    add(list, layer, name, qd_layer_module(arch, layer, module).text,
        (qd_gguf_tensor){.dims = {cols, rows}});
}

static void add_stack(qd_gguf_tensors *list, const qd_arch *arch, qd_shape shape) {
    bool routed = qd_site_is_routed(shape.site);
    qd_slice slice;
    for (int part = 0; part < 3 && linear_names[shape.site][part]; part++) {
        const char *name = linear_names[shape.site][part];
        bool interleaved =
            shape.site == QD_QKV && part < 2 && qd_gguf_dialect_of(arch)->interleaved;
        qd_arch_slice(&slice, arch, shape, part);
        add(list, shape.layer, name, slice.module.text,
            (qd_gguf_tensor){.dims = {shape.cols, slice.rows, routed ? shape.experts : 0},
                             QD_GGUF_LINEAR,
                             shape,
                             part,
                             interleaved});
        if (!routed)
            add(list, shape.layer, name, slice.module.text,
                (qd_gguf_tensor){.dims = {slice.rows}, QD_GGUF_BIAS, shape, part, interleaved});
    }
}

static void add_layer(qd_gguf_tensors *list, const qd_arch *arch, int32_t layer) {
    const qd_module_names *names = arch->family->modules;
    add_floats(list, arch, layer, "attn_norm", names->attention_norm, arch->width, 0);
    add_floats(list, arch, layer, "ffn_norm", names->mlp_norm, arch->width, 0);
    if (arch->family->qk_norm) {
        add_floats(list, arch, layer, "attn_q_norm", names->qk_norms[0], arch->head_dim, 0);
        add_floats(list, arch, layer, "attn_k_norm", names->qk_norms[1], arch->head_dim, 0);
    }
    if (arch->routes[layer])
        add_floats(list, arch, layer, "ffn_gate_inp", arch->family->experts->router, arch->width,
                   arch->experts.count);
    for (qd_site site = 0; site < QD_SITES; site++) {
        qd_shape shape = qd_arch_shape(arch, layer, site);
        if (shape.rows)
            add_stack(list, arch, shape);
    }
}

qd_gguf_tensors qd_gguf_tensors_of(const qd_arch *arch) {
    const qd_module_names *names = arch->family->modules;
    qd_gguf_tensors list = {0};
    qd_gguf_tensor table = {.dims = {arch->width, arch->vocabulary}, QD_GGUF_MATRIX};
    add(&list, -1, "token_embd", names->embedding, table);
    for (int32_t layer = 0; layer < arch->layers; layer++)
        add_layer(&list, arch, layer);
    add(&list, -1, "output_norm", names->final_norm, (qd_gguf_tensor){.dims = {arch->width}});
    if (!arch->tied || qd_gguf_dialect_of(arch)->needs_output)
        add(&list, -1, "output", arch->tied ? names->embedding : names->head, table);
    return list;
}

bool qd_gguf_slice(qd_slice *slice, const qd_arch *arch, const qd_gguf_tensor *t, int expert) {
    int parts = qd_site_writes_state(t->shape.site) ? 1 : 2; /* of a routed expert */
    return expert < t->shape.experts &&
           qd_arch_slice(slice, arch, t->shape, expert * parts + t->part);
}

int64_t qd_gguf_source_row(const qd_arch *arch, const qd_gguf_tensor *t, int64_t row) {
    int64_t within = row % arch->head_dim;
    return t->interleaved ? row - within + within / 2 + within % 2 * arch->head_dim / 2 : row;
}

qd_gguf_row qd_gguf_rows_new(qd_packed like, int64_t count) {
    uint32_t *words = QD_NEW(uint32_t, (like.words.cols + 2 * like.scales.cols) * count);
    float *scales = (float *)(words + count * like.words.cols);
    return (qd_gguf_row){words, scales, scales + count * like.scales.cols, like.cols,
                         like.grid.group};
}

qd_gguf_row qd_gguf_row_at(qd_gguf_row rows, qd_packed like, int64_t row) {
    rows.words += row * like.words.cols;
    rows.scales += row * like.scales.cols;
    rows.zeros += row * like.scales.cols;
    return rows;
}

void qd_gguf_rows_move(const qd_device *device, qd_gguf_row rows, qd_packed stack,
                       const qd_slice *slice, bool upload) {
    qd_mat whole[] = {stack.words, stack.scales, stack.zeros};
    void *host[] = {rows.words, rows.scales, rows.zeros};
    for (size_t i = 0; i < QD_COUNT(whole) && whole[i].data; i++) {
        qd_mat m = qd_mat_rows(whole[i], slice->first, slice->rows);
        if (upload)
            device->ops->upload(m, host[i], m.type);
        else
            device->ops->download(host[i], m.type, m);
    }
}
