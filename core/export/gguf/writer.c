/* Holds one stack of linears at a time, or one expert of a pool. */
#include "core/base/memory.h"
#include "core/export/gguf/contents.h"
#include "core/export/gguf/forms.h"
#include "core/export/gguf/splits.h"
#include "core/model/linear.h"

typedef struct {
    qd_device *device;
    const qd_checkpoint *model;
    const qd_assignment *assignment;
    const qd_gguf_options *options;
    qd_gguf_entries entries;
    qd_writer *file;
    qd_arena arena;
    qd_linear stack; /* in the arena */
} writing;

static bool converts(const qd_gguf_preset *preset) {
    return preset && !qd_gguf_preset_quantizes(preset);
}

void qd_gguf_warn_of_rounding(const qd_gguf_preset *preset, const qd_checkpoint *source,
                              json_t *warnings) {
    if (!converts(preset) || strcmp(preset->type, "F32") == 0)
        return;
    qd_gguf_tensors tensors = qd_gguf_tensors_of(&source->weights.arch);
    const qd_tensor *other = NULL;
    for (const qd_gguf_tensor *t = tensors.items; t < tensors.items + tensors.count; t++) {
        const qd_tensor *stored = qd_tensors_find(&source->tensors, t->source.text);
        if (stored && qd_gguf_is_large(t) && strcmp(stored->dtype, preset->type) != 0 &&
            (!other || strcmp(stored->dtype, "F32") == 0))
            other = stored;
    }
    free(tensors.items);
    if (other)
        json_array_append_new(
            warnings,
            json_sprintf("The source has %s weights, which %s cannot always hold, so some are "
                         "rounded%s. The scheme %s keeps them exactly.",
                         other->dtype, preset->type,
                         strcmp(preset->type, "F16") == 0
                             ? ", and a matrix with a value beyond 65504 is stored as BF16"
                             : "",
                         other->dtype));
}

static bool overflows_f16(const writing *w, const qd_gguf_tensor *t) {
    bool over = false;
    for (int32_t expert = 0; expert < t->spec->shape.experts; expert++) {
        const qd_tensor *stored =
            qd_tensors_need(&w->model->tensors, w->device, qd_gguf_source(t, expert).text, 0);
        qd_type type;
        qd_tensor_type(stored, &type);
        int64_t count = type == QD_F16 ? 0 : (int64_t)stored->size / qd_type_size(type);
        for (int64_t i = 0; i < count; i++)
            over |= fabsf(qd_load(stored->bytes, type, i)) > 65504;
        qd_mapping_evict(stored->bytes, stored->size);
    }
    return over;
}

/* Of a large tensor. */
static const char *type_of(const writing *w, const qd_gguf_tensor *t) {
    const qd_tensor_grids *grids = qd_grids_of(w->assignment, t->spec);
    const qd_gguf_preset *preset = w->options->preset;
    if (grids)
        return grids->parts[t->part].type->name;
    if (!converts(preset))
        return qd_tensors_need(&w->model->tensors, w->device, t->source.text, 0)->dtype;
    return strcmp(preset->type, "F16") == 0 && overflows_f16(w, t) ? "BF16" : preset->type;
}

static void write_floats(const writing *w, const qd_gguf_tensor *t, const qd_gguf_type *type,
                         int32_t expert) {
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
            order[i] = (int32_t)(t->skip + qd_gguf_source_row(t, first + i));
        qd_tensors_read(&w->model->tensors, w->device, m, qd_gguf_source(t, expert).text,
                        (qd_rows){order ? 0 : t->skip + first, order});
        qd_add_constant(w->device, m, t->spec->offset); /* the file has a norm's whole gain */
        w->device->ops->download(bytes, stored, m);
        qd_writer_add(w->file, bytes, qd_gguf_size(type, m.rows * cols));
        qd_scratch_rewind(w->device, mark);
    }
}

static void write_rows(const writing *w, const qd_gguf_tensor *t, const qd_gguf_type *type,
                       const qd_linear *stack) {
    int64_t count = qd_gguf_rows(t);
    qd_packed packed = qd_linear_packed_rows(stack, qd_gguf_first_row(t, 0), count);
    size_t size = qd_gguf_size(type, packed.cols);
    QD_AUTOFREE uint8_t *blocks = QD_NEW(uint8_t, size);
    qd_gguf_row rows = qd_gguf_rows_new(packed, count);
    qd_gguf_rows_move(w->device, rows, packed, false);
    for (int64_t row = 0; row < count; row++) {
        qd_gguf_encode(type, blocks, qd_gguf_row_at(rows, packed, qd_gguf_source_row(t, row)));
        qd_writer_add(w->file, blocks, size);
    }
    free(rows.words);
}

static void write_blocks(writing *w, const qd_gguf_tensor *t, const qd_gguf_type *type) {
    const qd_weights *weights = &w->model->weights;
    if (t->part == 0) {
        qd_arena_free(&w->arena);
        w->stack = qd_linear_in(weights, t->spec);
        weights->read_packed(weights, &w->arena, &w->stack);
    }
    qd_mark mark = w->arena.top;
    for (int32_t expert = 0; expert < t->spec->shape.experts; expert++) {
        qd_linear own = qd_linear_group(&w->stack, &w->arena, expert, 1);
        write_rows(w, t, type, &own);
        w->arena.top = mark;
    }
}

static void write_form(const writing *w, const qd_gguf_tensor *t, const qd_gguf_type *type) {
    qd_shape shape = t->spec->shape;
    qd_mark mark = qd_scratch_mark(w->device);
    qd_mat m = qd_scratch(w->device, QD_F32, shape.rows, QD_MAX(shape.cols, 1));
    QD_AUTOFREE float *source = QD_NEW(float, m.rows *m.cols);
    QD_AUTOFREE float *stored = QD_NEW(float, m.rows *m.cols);
    qd_tensors_read(&w->model->tensors, w->device, m, t->source.text, (qd_rows){0});
    w->device->ops->download(source, QD_F32, m);
    qd_gguf_to_form(stored, source, t);
    qd_type as;
    qd_tensor_type(&(qd_tensor){.dtype = type->name}, &as);
    m = qd_vector(m.data, qd_gguf_values(t));
    w->device->ops->upload(m, stored, QD_F32);
    w->device->ops->download(stored, as, m);
    qd_writer_add(w->file, stored, qd_gguf_tensor_size(t, type));
    qd_scratch_rewind(w->device, mark);
}

static void write_entry(writing *w, const qd_gguf_entry *e) {
    if (!e->tensor)
        qd_writer_add(w->file, e->vector->values, qd_gguf_entry_size(e));
    else if (e->tensor->spec->gguf_form)
        write_form(w, e->tensor, e->type);
    else if (e->type->cols > 1)
        write_blocks(w, e->tensor, e->type);
    else
        for (int32_t expert = 0; expert < QD_MAX(e->tensor->dims[2], 1); expert++)
            write_floats(w, e->tensor, e->type, expert);
    qd_gguf_pad(w->file, qd_gguf_entry_size(e));
}

/* `header` has the keys. */
static bool write_file(writing *w, const char *path, qd_gguf_header *header, size_t first,
                       size_t end, qd_error *err) {
    w->file = qd_writer_open(path, err);
    if (!w->file)
        return false;
    for (size_t i = first; i < end; i++)
        qd_gguf_add_entry(header, &w->entries.items[i]);
    qd_gguf_header_write(header, w->file);
    for (size_t i = first; i < end; i++)
        write_entry(w, &w->entries.items[i]);
    return qd_writer_commit(w->file, err);
}

/* Where a file that starts at entry `first` must end, to be within `limit`. */
static size_t end_of_file(const writing *w, size_t first, size_t key_bytes, size_t limit) {
    qd_gguf_header trial = {.keys.size = key_bytes};
    size_t end = first;
    for (; end < w->entries.count; end++) {
        qd_gguf_add_entry(&trial, &w->entries.items[end]);
        if (qd_gguf_file_size(&trial) > limit)
            break;
    }
    qd_gguf_header_free(&trial);
    return end;
}

/* Gives the number of files. The first may have no room for a tensor, and the others have one. */
static int32_t plan_files(size_t *ends, const writing *w, size_t key_bytes) {
    size_t limit = qd_gguf_file_limit(w->options);
    int32_t count = 1;
    *ends = end_of_file(w, 0, key_bytes, limit);
    if (*ends < w->entries.count)
        *ends = end_of_file(w, 0, key_bytes + QD_GGUF_SPLIT_HEADER, limit);
    for (size_t first = *ends; first < w->entries.count; first = ends[count++]) {
        size_t end = end_of_file(w, first, QD_GGUF_SPLIT_HEADER, limit);
        ends[count] = QD_MAX(end, first + 1);
    }
    return count;
}

static bool write_files(writing *w, const char *folder, qd_gguf_header *keys, qd_error *err) {
    QD_AUTOFREE size_t *ends = QD_NEW(size_t, w->entries.count + 1);
    int32_t count = plan_files(ends, w, keys->keys.size);
    bool ok = true;
    for (int32_t i = 0; ok && i < count; i++) {
        QD_AUTOFREE char *path = qd_format("%s/%s", folder, qd_gguf_file_name(i, count).text);
        qd_gguf_header later = {0}, *header = i ? &later : keys;
        if (count > 1)
            qd_gguf_describe_split(header, i, count, w->entries.count);
        ok = write_file(w, path, header, i ? ends[i - 1] : 0, ends[i], err);
        qd_gguf_header_free(&later);
    }
    return ok;
}

static int32_t file_type_of(const writing *w) {
    if (w->options->preset)
        return w->options->preset->file_type;
    const char *commonest = qd_type_name(qd_tensors_type(&w->model->tensors));
    int64_t most = 0;
    for (const qd_grid_type *type = qd_grid_types; type->name; type++) {
        int64_t weights = 0;
        for (qd_assigned a = {0}; qd_next_assigned(&a, &w->model->weights.arch, w->assignment);)
            weights += a.type == type ? a.weights : 0;
        commonest = weights > most ? type->name : commonest;
        most = QD_MAX(most, weights);
    }
    return (int32_t)qd_gguf_type_named(commonest)->file_type;
}

bool qd_gguf_save(const char *folder, qd_device *device, const qd_checkpoint *model,
                  const qd_assignment *assignment, const qd_gguf_options *options, qd_error *err) {
    writing w = {.device = device,
                 .model = model,
                 .assignment = assignment,
                 .options = options,
                 .arena = {device}};
    qd_gguf_entries_of(&w.entries, &model->weights);
    for (qd_gguf_entry *e = w.entries.items; e < w.entries.items + w.entries.count; e++)
        if (e->tensor && qd_gguf_is_large(e->tensor))
            e->type = qd_gguf_type_named(type_of(&w, e->tensor));
    qd_gguf_header keys = {0};
    bool ok = qd_gguf_describe(&keys, &model->weights.arch, options, file_type_of(&w), err) &&
              write_files(&w, folder, &keys, err);
    qd_gguf_header_free(&keys);
    qd_arena_free(&w.arena);
    qd_gguf_entries_free(&w.entries);
    return ok;
}
