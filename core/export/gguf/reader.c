/* The architecture comes from config.json, and the file's tensors must fit it. */
#include "core/base/memory.h"
#include "core/export/gguf.h"
#include "core/export/gguf/forms.h"
#include "core/export/gguf/splits.h"
#include "core/export/gguf/tensors.h"
#include "core/model/linear.h"

typedef struct {
    qd_weights weights;
    qd_mapping *files;
    int32_t file_count;
    qd_gguf_tensors listed;
    qd_tensors stored; /* in the same order, by their sources' names; `dtype` names a GGUF type */
    json_t *experts;   /* the number of each routed expert's source, where it is not quantized */
    size_t *firsts;    /* by a spec's index: its first place in both */
    qd_prefetcher prefetcher;
} reader;

static const qd_gguf_tensor *listing_of(const reader *r, const qd_tensor *stored) {
    return &r->listed.items[stored - r->stored.items];
}

static bool has(const qd_weights *self, const char *name) {
    return qd_tensors_find(&((const reader *)self)->stored, name);
}

static qd_typed_grid grid_of(const qd_tensor *stored) {
    return qd_plain_grid(qd_grid_type_named(stored->dtype));
}

/* Fills `packed` from these rows of the file's tensor, which are whole heads if it is interleaved.
 */
static void decode_rows(const reader *r, const qd_device *device, qd_packed packed,
                        const qd_tensor *stored, qd_rows from) {
    const qd_gguf_tensor *t = listing_of(r, stored);
    const qd_gguf_type *type = qd_gguf_type_named(stored->dtype);
    size_t size = qd_gguf_size(type, packed.cols);
    qd_gguf_row rows = qd_gguf_rows_new(packed, packed.words.rows);
    for (int64_t i = 0; i < packed.words.rows; i++)
        qd_gguf_decode(type, qd_gguf_row_at(rows, packed, qd_gguf_source_row(t, i)),
                       (const uint8_t *)stored->bytes +
                           size * (size_t)(from.list ? from.list[i] : from.first + i));
    qd_gguf_rows_move(device, rows, packed, true);
    free(rows.words);
}

/* Of an embedding or a head. */
static void read_packed_rows(const reader *r, qd_device *device, qd_mat into,
                             const qd_tensor *stored, qd_rows rows) {
    qd_mark mark = qd_scratch_mark(device);
    qd_linear piece = qd_linear_piece(listing_of(r, stored)->spec, into.rows);
    qd_packed packed =
        qd_linear_add_band(&piece, &device->scratch, grid_of(stored), into.rows)->packed;
    decode_rows(r, device, packed, stored, rows);
    device->ops->unpack(into, packed);
    qd_scratch_rewind(device, mark);
}

/* One module, which may be several of the file's tensors, or a share of each. It is read whole. */
static void read_linear(const reader *r, qd_device *device, qd_mat into, const qd_tensor *stored,
                        int64_t expert) {
    bool is_bias = listing_of(r, stored)->is_bias;
    if (is_bias)
        into = qd_mat_of(into.data, into.type, into.cols, 1);
    for (int64_t done = 0; done < into.rows; stored++) {
        const qd_gguf_tensor *t = listing_of(r, stored);
        if (t->is_bias != is_bias)
            continue;
        int64_t rows = qd_gguf_rows(t);
        QD_AUTOFREE int32_t *order = t->interleaved_head ? QD_NEW(int32_t, rows) : NULL;
        for (int32_t row = 0; order && row < rows; row++)
            order[qd_gguf_source_row(t, row)] = row;
        qd_tensor_read(stored, device, qd_mat_rows(into, done, rows),
                       (qd_rows){expert * rows, order}, true);
        done += rows;
    }
}

/* It is read whole, from all of its tensors. */
static void read_form(const reader *r, const qd_device *device, qd_mat into,
                      const qd_tensor *stored) {
    const qd_tensor_spec *spec = listing_of(r, stored)->spec;
    QD_AUTOFREE float *source = QD_NEW(float, into.rows *into.cols);
    QD_AUTOFREE float *values = QD_NEW(float, into.rows *into.cols);
    for (; listing_of(r, stored)->spec == spec; stored++) {
        qd_type type;
        qd_tensor_type(stored, &type);
        for (int64_t i = 0; i < (int64_t)stored->size / qd_type_size(type); i++)
            values[i] = qd_load(stored->bytes, type, i);
        qd_gguf_from_form(source, values, listing_of(r, stored));
    }
    device->ops->upload(into, source, QD_F32);
}

static void read_rows(const qd_weights *self, qd_device *device, qd_mat into, const char *name,
                      qd_rows rows) {
    const reader *r = (const reader *)self;
    const qd_tensor *stored = qd_tensors_need(&r->stored, device, name, 0);
    const qd_tensor_spec *spec = listing_of(r, stored)->spec;
    if (qd_grid_type_named(stored->dtype)) {
        read_packed_rows(r, device, into, stored, rows);
    } else if (spec->gguf_form) {
        read_form(r, device, into, stored);
    } else if (spec->kind == QD_LINEAR) {
        read_linear(r, device, into, stored, json_integer_value(json_object_get(r->experts, name)));
    } else {
        qd_tensors_read(&r->stored, device, into, name, rows);
        qd_add_constant(device, into, -spec->offset);
    }
}

/* The file's next tensor of the same stack's weights, or NULL. Begin with NULL. */
static const qd_tensor *next_part(const reader *r, const qd_tensor_spec *spec,
                                  const qd_tensor *stored) {
    stored = stored ? stored + 1 : &r->stored.items[r->firsts[spec->index]];
    for (; stored < r->stored.items + r->stored.count && listing_of(r, stored)->spec == spec;
         stored++)
        if (!listing_of(r, stored)->is_bias)
            return stored;
    return NULL;
}

static void read_group(const qd_weights *self, qd_device *device, const qd_linear *group) {
    const reader *r = (const reader *)self;
    for (const qd_tensor *stored = NULL; (stored = next_part(r, group->spec, stored));) {
        const qd_gguf_tensor *t = listing_of(r, stored);
        int64_t rows = qd_gguf_rows(t);
        for (int32_t e = 0; e < group->shape.experts; e++)
            decode_rows(r, device, qd_linear_packed_rows(group, qd_gguf_first_row(t, e), rows),
                        stored, (qd_rows){.first = (group->first_expert + e) * rows});
        size_t size = stored->size / (size_t)group->spec->shape.experts;
        qd_mapping_evict((const char *)stored->bytes + size * (size_t)group->first_expert,
                         size * (size_t)group->shape.experts);
    }
}

static bool read_packed(const qd_weights *self, qd_arena *arena, qd_linear *linear) {
    const reader *r = (const reader *)self;
    const qd_tensor_spec *spec = linear->spec;
    const qd_tensor *first = next_part(r, spec, NULL);
    if (!qd_grid_type_named(first->dtype))
        return false;
    for (const qd_tensor *start = first, *end = first; start; start = end) {
        int64_t rows = 0;
        for (; end && strcmp(end->dtype, start->dtype) == 0; end = next_part(r, spec, end))
            rows += qd_gguf_rows(listing_of(r, end)) * spec->shape.experts;
        qd_linear_add_band(linear, arena, grid_of(start), rows);
    }
    if (linear->place == QD_HELD)
        read_group(self, arena->device, linear);
    return true;
}

static void read_ahead(const qd_weights *self, int32_t first_layer, int32_t count) {
    reader *r = (reader *)self;
    qd_prefetch_layers(&r->prefetcher, &r->stored, &self->arch, first_layer, count);
}

static void close_reader(qd_weights *self) {
    reader *r = (reader *)self;
    qd_thread_wait(&r->prefetcher.thread);
    qd_tensors_close(&r->stored);
    for (int32_t i = 0; i < r->file_count; i++)
        qd_mapping_close(&r->files[i]);
    free(r->files);
    json_decref(r->experts);
    qd_arch_free(&self->arch);
    free(r->firsts);
    free(r->listed.items);
    free(r);
}

/* Only large matrices have blocks. A stack has them in all its parts or in none, and a routed one
 * has one type of them. */
static bool type_fits(const reader *r, const qd_gguf_tensor *t, const qd_gguf_type *type) {
    bool blocks = type->cols > 1;
    if (!qd_gguf_is_large(t) || t->spec->gguf_form)
        return !blocks;
    const qd_gguf_type *first =
        t->part ? qd_gguf_type_named(next_part(r, t->spec, NULL)->dtype) : type;
    return blocks == (first->cols > 1) && t->dims[0] % type->cols == 0 &&
           (!qd_is_routed(t->spec) || !blocks || type == first);
}

/* A module goes by the first of its tensors. */
static void name_sources(reader *r, size_t place, const qd_gguf_type *type) {
    const qd_gguf_tensor *t = &r->listed.items[place];
    int64_t experts = type->cols == 1 ? t->spec->shape.experts : 1;
    for (int32_t expert = 0; !t->skip && expert < experts; expert++) {
        qd_name name = qd_gguf_source(t, expert);
        json_object_set_new(r->stored.index, name.text, json_integer((json_int_t)place));
        if (expert)
            json_object_set_new(r->experts, name.text, json_integer(expert));
    }
}

static bool find_tensor(reader *r, size_t place, const qd_gguf_records *records) {
    const qd_gguf_tensor *t = &r->listed.items[place];
    const qd_gguf_record *record = qd_gguf_records_find(records, t->name.text);
    if (!record) /* a module has all its bias or none */
        return t->is_bias && !has(&r->weights, t->source.text);
    const qd_gguf_type *type = qd_gguf_type_numbered(record->type);
    if (!type || !type_fits(r, t, type) || memcmp(record->dims, t->dims, sizeof t->dims) != 0)
        return false;
    size_t size = qd_gguf_tensor_size(t, type);
    r->stored.items[place] =
        (qd_tensor){t->source.text, type->name, .bytes = record->data.bytes, .size = size};
    name_sources(r, place, type);
    return size <= record->data.size;
}

/* NULL, or the part that is damaged. */
static const char *find_tensors(reader *r, qd_gguf_records *records) {
    if (qd_gguf_objection(&r->weights.arch))
        return "config.json";
    for (int32_t i = 0; i < r->file_count; i++)
        if (!qd_gguf_records_parse(records, r->files[i]))
            return r->file_count > 1 ? "a header" : "its header";
    r->experts = json_object();
    r->listed = qd_gguf_tensors_of(&r->weights.arch);
    r->stored =
        (qd_tensors){QD_NEW(qd_tensor, r->listed.count), r->listed.count, .index = json_object()};
    r->firsts = QD_NEW(size_t, r->weights.arch.tensor_count);
    for (size_t i = r->listed.count; i--;)
        r->firsts[r->listed.items[i].spec->index] = i;
    for (size_t i = 0; i < r->listed.count; i++)
        if (!find_tensor(r, i, records))
            return r->listed.items[i].name.text;
    return NULL;
}

static bool read_header(reader *r, qd_error *err) {
    qd_gguf_records records = {0};
    const char *damaged = find_tensors(r, &records);
    qd_gguf_records_free(&records);
    return !damaged || qd_fail(err, QD_INVALID,
                               "%s is damaged: %s is cut short or does not fit the model. Make the "
                               "artifact again.",
                               r->file_count > 1 ? "One of model-*.gguf" : QD_GGUF_FILE, damaged);
}

static bool map_files(reader *r, const char *folder, qd_error *err) {
    r->file_count = qd_gguf_file_count(folder);
    r->files = QD_NEW(qd_mapping, r->file_count);
    for (int32_t i = 0; i < r->file_count; i++) {
        QD_AUTOFREE char *path =
            qd_format("%s/%s", folder, qd_gguf_file_name(i, r->file_count).text);
        if (!qd_mapping_open(&r->files[i], path, err))
            return false;
    }
    return true;
}

qd_weights *qd_gguf_open(const char *folder, qd_error *err) {
    reader *r = QD_NEW(reader, 1);
    r->weights = (qd_weights){.has = has,
                              .read = read_rows,
                              .read_packed = read_packed,
                              .read_group = read_group,
                              .close = close_reader,
                              .read_ahead = read_ahead};
    json_auto_t *config = qd_config_open(&r->weights.arch, folder, err);
    r->weights.arch.tiled_heads = true;
    if (config && map_files(r, folder, err) && read_header(r, err))
        return &r->weights;
    close_reader(&r->weights);
    return NULL;
}
