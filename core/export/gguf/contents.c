#include "core/export/gguf/contents.h"

#include "core/base/memory.h"
#include "core/export/gguf/metadata.h"
#include "core/export/gguf/splits.h"

/* What each of RoPE's frequencies is divided by, where no key can say it. */
static qd_gguf_vector rope_divisors(const qd_rope_spec *rope) {
    qd_gguf_vector v = {.name = "rope_freqs.weight", .count = rope->custom ? rope->width / 2 : 0};
    for (int32_t j = 0; j < v.count; j++)
        v.values[j] =
            (float)fmin(pow(rope->theta, -2.0 * j / rope->width) / rope->frequencies[j], 1e30);
    return v;
}

void qd_gguf_entries_of(qd_gguf_entries *e, const qd_weights *model) {
    const qd_arch *arch = &model->arch;
    const qd_gguf_type *f32 = qd_gguf_type_named("F32");
    size_t vectors = 1 + QD_COUNT(arch->gguf.vectors);
    *e = (qd_gguf_entries){.tensors = qd_gguf_tensors_of(arch), .rope = rope_divisors(arch->ropes)};
    e->items = QD_NEW(qd_gguf_entry, vectors + e->tensors.count);
    for (size_t i = 0; i < vectors; i++) {
        const qd_gguf_vector *v = i ? &arch->gguf.vectors[i - 1] : &e->rope;
        if (v->count)
            e->items[e->count++] = (qd_gguf_entry){v->name, f32, .vector = v};
    }
    for (const qd_gguf_tensor *t = e->tensors.items; t < e->tensors.items + e->tensors.count; t++)
        if (!t->is_bias || model->has(model, t->source.text))
            e->items[e->count++] = (qd_gguf_entry){t->name.text, f32, .tensor = t};
}

void qd_gguf_entries_free(qd_gguf_entries *entries) {
    free(entries->items);
    free(entries->tensors.items);
}

size_t qd_gguf_entry_size(const qd_gguf_entry *entry) {
    return entry->tensor ? qd_gguf_tensor_size(entry->tensor, entry->type)
                         : qd_gguf_size(entry->type, entry->vector->count);
}

void qd_gguf_add_entry(qd_gguf_header *header, const qd_gguf_entry *entry) {
    qd_gguf_record record = {.type = entry->type->id};
    if (entry->tensor)
        memcpy(record.dims, entry->tensor->dims, sizeof record.dims);
    else
        record.dims[0] = entry->vector->count;
    qd_gguf_add_record(header, entry->name, record, qd_gguf_entry_size(entry));
}

bool qd_gguf_describe(qd_gguf_header *header, const qd_arch *arch, const qd_gguf_options *options,
                      int32_t file_type, qd_error *err) {
    /* Readers show the keys in order, so the long ones go last. */
    qd_gguf_header vocabulary = {0};
    qd_gguf_describe_model(header, arch);
    qd_gguf_set_u32(header, "general.file_type", file_type);
    bool strips = false;
    bool ok =
        qd_gguf_describe_vocabulary(&vocabulary, arch, qd_origin_tokenizer_folder(options->origin),
                                    &strips, NULL, err) &&
        qd_gguf_describe_source(header, arch, options, strips ? arch->gguf.rstrip_name : NULL, err);
    qd_text_add(&header->keys, qd_text_view(&vocabulary.keys));
    header->key_count += vocabulary.key_count;
    qd_gguf_header_free(&vocabulary);
    return ok;
}

int64_t qd_gguf_overhead(const qd_gguf_options *options, const qd_weights *model, int64_t total,
                         qd_error *err) {
    qd_gguf_header header = {0};
    qd_gguf_entries entries;
    qd_gguf_entries_of(&entries, model);
    bool ok = qd_gguf_describe(&header, &model->arch, options, 0, err);
    size_t large = 0, padding = 0, limit = qd_gguf_file_limit(options);
    for (const qd_gguf_entry *e = entries.items; e < entries.items + entries.count; e++) {
        size_t start = header.data_size;
        qd_gguf_add_entry(&header, e);
        if (!e->tensor || !qd_gguf_is_large(e->tensor))
            continue;
        large += header.data_size - start;
        if (qd_gguf_rows(e->tensor) % (QD_GGUF_ALIGNMENT / 2)) /* a row's bytes are even */
            padding += QD_GGUF_ALIGNMENT - 2;
    }
    /* Any two neighbours hold more than the limit. */
    size_t splits =
        (size_t)total > limit ? QD_MIN(2 * ((size_t)total / limit + 1), entries.count + 1) : 0;
    size_t bytes = qd_gguf_file_size(&header) - large + padding + splits * QD_GGUF_SPLIT_HEADER;
    qd_gguf_entries_free(&entries);
    qd_gguf_header_free(&header);
    return ok ? (int64_t)bytes : -1;
}

bool qd_gguf_check(const char *folder, const qd_weights *model, json_t *warnings, qd_error *err) {
    const qd_arch *arch = &model->arch;
    qd_gguf_tensors tensors = qd_gguf_tensors_of(arch);
    bool ok = true, strips;
    for (const qd_gguf_tensor *t = tensors.items; ok && t < tensors.items + tensors.count; t++)
        if (t->is_bias && !t->spec->bias.in_gguf && model->has(model, t->source.text))
            ok = qd_fail(err, QD_INVALID,
                         "llama.cpp does not apply %s in a %s model. Choose another format.",
                         t->source.text, arch->family->name);
    free(tensors.items);
    qd_gguf_header header = {0};
    ok = ok && qd_gguf_describe_vocabulary(&header, arch, folder, &strips, warnings, err);
    qd_gguf_header_free(&header);
    return ok;
}
