/* Holds one stack of linears at a time. */
#include "core/base/memory.h"
#include "core/export/gguf.h"
#include "core/export/gguf/metadata.h"
#include "core/export/gguf/tensors.h"
#include "core/model/linear.h"

typedef struct {
    qd_device *device;
    const qd_checkpoint *model;
    const qd_arch *arch;
    const qd_assignment *assignment;
    qd_writer *file;
    qd_arena arena;
    qd_linear stack; /* in the arena */
} writing;

bool qd_gguf_check(const char *folder, const qd_weights *model, json_t *warnings, qd_error *err) {
    const qd_arch *arch = &model->arch;
    qd_gguf_tensors tensors = qd_gguf_tensors_of(arch);
    bool ok = true;
    for (const qd_gguf_tensor *t = tensors.items; ok && t < tensors.items + tensors.count; t++)
        if (t->is_bias && !t->spec->bias.in_gguf && model->has(model, t->source.text))
            ok = qd_fail(err, QD_INVALID,
                         "llama.cpp does not apply %s in a %s model. Choose another format.",
                         t->source.text, arch->family->name);
    free(tensors.items);
    qd_gguf_header header = {0};
    ok = ok && qd_gguf_describe_vocabulary(&header, arch, folder, warnings, err);
    qd_gguf_header_free(&header);
    return ok;
}

/* NULL for a bias that the model lacks. */
static const qd_gguf_type *type_of(const writing *w, const qd_gguf_tensor *t) {
    const qd_tensor_grids *grids = t->is_bias ? NULL : qd_grids_of(w->assignment, t->spec);
    if (grids)
        return qd_gguf_type_named(grids->parts[t->part].type->name);
    const qd_tensor *stored = qd_tensors_find(&w->model->tensors, t->source.text);
    bool large = t->dims[1] && t->spec->kind != QD_ROUTER; /* llama.cpp wants the rest in fp32 */
    return stored ? qd_gguf_type_named(large ? stored->dtype : "F32") : NULL;
}

static void write_floats(const writing *w, const qd_gguf_tensor *t, const qd_gguf_type *type) {
    int64_t rows = qd_gguf_rows(t), cols = qd_gguf_cols(t),
            piece = QD_MIN(rows, QD_GGUF_PIECE / cols);
    qd_type stored;
    qd_tensor_type(&(qd_tensor){.dtype = type->name}, &stored);
    QD_AUTOFREE char *bytes = QD_NEW(char, qd_gguf_size(type, piece * cols));
    QD_AUTOFREE int32_t *order = t->interleaved_head ? QD_NEW(int32_t, piece) : NULL;
    for (int64_t first = 0; first < rows; first += piece) {
        qd_mark mark = qd_scratch_mark(w->device);
        qd_mat m = qd_scratch(w->device, QD_F32, QD_MIN(piece, rows - first), cols);
        for (int64_t i = 0; order && i < m.rows; i++)
            order[i] = (int32_t)qd_gguf_source_row(t, first + i);
        qd_tensors_read(&w->model->tensors, w->device, m, t->source.text,
                        (qd_rows){order ? 0 : first, order});
        qd_add_constant(w->device, m, t->spec->offset); /* the file has a norm's whole gain */
        w->device->ops->download(bytes, stored, m);
        qd_writer_add(w->file, bytes, qd_gguf_size(type, m.rows * cols));
        qd_scratch_rewind(w->device, mark);
    }
}

static void write_blocks(writing *w, const qd_gguf_tensor *t, const qd_gguf_type *type) {
    if (t->part == 0) {
        qd_arena_free(&w->arena);
        w->stack = qd_linear_of(t->spec);
        w->model->weights.read_packed(&w->model->weights, &w->arena, &w->stack);
    }
    int64_t count = qd_gguf_rows(t);
    qd_packed packed = qd_linear_packed_rows(&w->stack, qd_gguf_first_row(t, 0), count);
    size_t size = qd_gguf_size(type, packed.cols);
    QD_AUTOFREE uint8_t *blocks = QD_NEW(uint8_t, size);
    qd_gguf_row rows = qd_gguf_rows_new(packed, count);
    for (int32_t expert = 0; expert < t->spec->shape.experts; expert++) {
        packed = qd_linear_packed_rows(&w->stack, qd_gguf_first_row(t, expert), count);
        qd_gguf_rows_move(w->device, rows, packed, false);
        for (int64_t row = 0; row < count; row++) {
            qd_gguf_encode(type, blocks, qd_gguf_row_at(rows, packed, qd_gguf_source_row(t, row)));
            qd_writer_add(w->file, blocks, size);
        }
    }
    free(rows.words);
}

/* What each of RoPE's frequencies is divided by, where no key can say it. */
static qd_gguf_vector rope_divisors(const qd_rope_spec *rope) {
    qd_gguf_vector v = {.name = "rope_freqs.weight", .count = rope->custom ? rope->width / 2 : 0};
    for (int32_t j = 0; j < v.count; j++)
        v.values[j] = (float)(pow(rope->theta, -2.0 * j / rope->width) / rope->frequencies[j]);
    return v;
}

static size_t size_of(const qd_gguf_vector *vector) {
    return (size_t)vector->count * sizeof *vector->values;
}

static void write_file(writing *w, qd_gguf_header *header) {
    qd_gguf_tensors tensors = qd_gguf_tensors_of(w->arch);
    qd_gguf_vector vectors[1 + QD_COUNT(w->arch->gguf.vectors)] = {rope_divisors(w->arch->ropes)};
    memcpy(vectors + 1, w->arch->gguf.vectors, sizeof w->arch->gguf.vectors);
    for (const qd_gguf_vector *v = vectors; v < vectors + QD_COUNT(vectors); v++)
        if (v->count)
            qd_gguf_add_record(header, v->name,
                               (qd_gguf_record){qd_gguf_type_named("F32")->id, {v->count}},
                               size_of(v));
    for (const qd_gguf_tensor *t = tensors.items; t < tensors.items + tensors.count; t++) {
        const qd_gguf_type *type = type_of(w, t);
        if (type)
            qd_gguf_add_record(header, t->name.text,
                               (qd_gguf_record){type->id, {t->dims[0], t->dims[1], t->dims[2]}},
                               qd_gguf_tensor_size(t, type));
    }
    qd_gguf_header_write(header, w->file);
    for (const qd_gguf_vector *v = vectors; v < vectors + QD_COUNT(vectors); v++) {
        qd_writer_add(w->file, v->values, size_of(v));
        qd_gguf_pad(w->file, size_of(v));
    }
    for (const qd_gguf_tensor *t = tensors.items; t < tensors.items + tensors.count; t++) {
        const qd_gguf_type *type = type_of(w, t);
        if (!type)
            continue;
        if (type->layout)
            write_blocks(w, t, type);
        else
            write_floats(w, t, type);
        qd_gguf_pad(w->file, qd_gguf_tensor_size(t, type));
    }
    qd_arena_free(&w->arena);
    free(tensors.items);
}

bool qd_gguf_write(const char *folder, qd_device *device, const qd_checkpoint *model,
                   const qd_assignment *assignment, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/" QD_GGUF_FILE, folder);
    writing w = {.device = device,
                 .model = model,
                 .arch = &model->weights.arch,
                 .assignment = assignment,
                 .arena = {device}};
    qd_gguf_header header = {0};
    qd_gguf_describe_model(&header, w.arch);
    qd_gguf_set_u32(&header, "general.file_type",
                    (int32_t)qd_gguf_type_named(assignment->nominal.type->name)->file_type);
    if (qd_gguf_describe_vocabulary(&header, w.arch, folder, NULL, err))
        w.file = qd_writer_open(path, err);
    if (w.file)
        write_file(&w, &header);
    qd_gguf_header_free(&header);
    return w.file && qd_writer_commit(w.file, err);
}
