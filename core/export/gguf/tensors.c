#include "core/export/gguf/tensors.h"

#include <stdio.h>

#include "core/base/memory.h"
#include "core/export/gguf.h"

static const char *suffix_of(const qd_gguf_tensor *t) {
    return t->is_bias ? "bias" : t->spec->suffix;
}

qd_name qd_gguf_source(const qd_gguf_tensor *t, int32_t expert) {
    return qd_tensor_name(qd_part_module(t->spec, t->part, expert).text, suffix_of(t));
}

static void add(qd_gguf_tensors *list, const char *name, qd_gguf_tensor t) {
    bool has_suffix = !t.is_bias && strcmp(t.spec->suffix, "weight") != 0;
    t.source = qd_gguf_source(&t, 0);
    for (int32_t part = t.part; qd_part_is_fused(t.spec, part); part--)
        t.skip += t.spec->parts[part - 1].rows;
    qd_name own = t.name = qd_tensor_name(name ? name : "", has_suffix ? "" : suffix_of(&t));
    if (t.spec->layer != QD_NO_LAYER)
        snprintf(t.name.text, sizeof t.name.text, "blk.%d.%.100s", t.spec->layer, own.text);
    list->items = qd_grow(list->items, &list->capacity, list->count + 1, sizeof t);
    list->items[list->count++] = t;
}

/* See forms.h. */
static void add_keys_and_values(qd_gguf_tensors *list, const qd_tensor_spec *spec) {
    qd_latent_spec latent = spec->first_use->latent;
    int64_t heads = spec->shape.rows / spec->head_dim;
    add(list, "attn_k_b",
        (qd_gguf_tensor){.dims = {latent.plain_dim, latent.rank, heads}, .spec = spec});
    add(list, "attn_v_b",
        (qd_gguf_tensor){.dims = {latent.rank, latent.value_dim, heads},
                         .spec = spec,
                         .skip = latent.plain_dim});
}

/* `name` replaces the spec's own, unless it is NULL. */
static void add_spec(qd_gguf_tensors *list, const qd_arch *arch, const qd_tensor_spec *spec,
                     const char *name) {
    if (spec->gguf_form == QD_KEYS_AND_VALUES) {
        add_keys_and_values(list, spec);
        return;
    }
    for (int32_t part = 0, end = 1; part < spec->part_count; part = end++) {
        const qd_part *first = &spec->parts[part];
        int64_t rows = first->rows, cols = spec->shape.cols;
        while (qd_gguf_part_is_fused(spec, end))
            rows += spec->parts[end++].rows;
        bool turns = arch->gguf.interleaved && (first->role == QD_QUERY || first->role == QD_KEY);
        qd_gguf_tensor t = {.dims = {cols ? cols : rows, cols ? rows : 0,
                                     qd_is_routed(spec) ? spec->shape.experts : 0},
                            .spec = spec,
                            .part = part,
                            .interleaved_head = turns ? spec->head_dim : 0};
        add(list, name ? name : first->names.gguf, t);
        t.is_bias = true;
        t.dims[0] = rows;
        t.dims[1] = 0;
        if (spec->bias.allowed)
            add(list, first->names.gguf, t);
    }
}

qd_gguf_tensors qd_gguf_tensors_of(const qd_arch *arch) {
    qd_gguf_tensors list = {0};
    add_spec(&list, arch, arch->embedding, NULL);
    for (const qd_block_spec *block = arch->blocks; block < arch->blocks + arch->block_count;
         block++)
        for (qd_tensor_kind kind = QD_NORM; kind <= QD_LINEAR; kind++)
            QD_EACH_TENSOR (spec, block)
                if (spec->kind == kind)
                    add_spec(&list, arch, spec, NULL);
    QD_EACH_TENSOR (spec, arch)
        if (spec->in_trunk)
            add_spec(&list, arch, spec, NULL);
    add_spec(&list, arch, arch->final_norm, NULL);
    if (qd_gguf_has_head(arch))
        add_spec(&list, arch, qd_arch_head(arch), arch->head->parts->names.gguf);
    return list;
}

int64_t qd_gguf_source_row(const qd_gguf_tensor *t, int64_t row) {
    int64_t size = t->interleaved_head, within = size ? row % size : 0;
    return row - within + within / 2 + within % 2 * size / 2;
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

void qd_gguf_rows_move(const qd_device *device, qd_gguf_row rows, qd_packed packed, bool upload) {
    qd_mat all[] = {packed.words, packed.scales, packed.zeros};
    void *host[] = {rows.words, rows.scales, rows.zeros};
    for (size_t i = 0; i < QD_COUNT(all) && all[i].data; i++)
        if (upload)
            device->ops->upload(all[i], host[i], all[i].type);
        else
            device->ops->download(host[i], all[i].type, all[i]);
}

int32_t qd_gguf_copies(const qd_arch *arch, const qd_tensor_spec *spec) {
    return arch->tied && spec == arch->embedding && qd_gguf_has_head(arch) ? 2 : 1;
}
