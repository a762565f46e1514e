/* The architecture comes from config.json, and the file's tensors must fit it. */
#include "core/base/memory.h"
#include "core/export/gguf.h"
#include "core/export/gguf/tensors.h"
#include "core/model/linear.h"

typedef struct {
    qd_weights weights;
    qd_mapping file;
    qd_gguf_tensors listed;
    qd_tensors stored; /* in the same order, by their sources' names; `dtype` names a GGUF type */
    qd_prefetcher prefetcher;
} reader;

static const qd_gguf_tensor *listing_of(const reader *r, const qd_tensor *stored) {
    return &r->listed.items[stored - r->stored.items];
}

static bool has(const qd_weights *self, const char *name) {
    return qd_tensors_find(&((const reader *)self)->stored, name);
}

/* An interleaved tensor is a layer's, and those are read whole. */
static void read_rows(const qd_weights *self, qd_device *device, qd_mat into, const char *name,
                      qd_rows rows) {
    const reader *r = (const reader *)self;
    const qd_gguf_tensor *t = listing_of(r, qd_tensors_need(&r->stored, device, name, 0));
    QD_AUTOFREE int32_t *order = t->interleaved ? QD_NEW(int32_t, qd_gguf_rows(t)) : NULL;
    for (int32_t row = 0; order && row < qd_gguf_rows(t); row++)
        order[qd_gguf_source_row(&self->arch, t, row)] = row;
    if (order && t->role == QD_GGUF_BIAS)
        into = qd_mat_of(into.data, into.type, into.cols, 1);
    qd_tensors_read(&r->stored, device, into, name, order ? (qd_rows){0, order} : rows);
}

static void read_blocks(const reader *r, const qd_device *device, qd_packed packed,
                        const qd_tensor *stored) {
    const qd_arch *arch = &r->weights.arch;
    const qd_gguf_tensor *t = listing_of(r, stored);
    const qd_gguf_type *type = qd_gguf_type_named(stored->dtype);
    const uint8_t *blocks = stored->bytes;
    qd_gguf_row rows = qd_gguf_rows_new(packed, qd_gguf_rows(t));
    qd_slice slice;
    for (int expert = 0; qd_gguf_slice(&slice, arch, t, expert); expert++) {
        for (int64_t row = 0; row < slice.rows; row++, blocks += qd_gguf_size(type, packed.cols))
            qd_gguf_decode(type, qd_gguf_row_at(rows, packed, qd_gguf_source_row(arch, t, row)),
                           blocks);
        qd_gguf_rows_move(device, rows, packed, &slice, true);
    }
    free(rows.words);
    qd_mapping_evict(stored->bytes, stored->size);
}

/* NULL past the stack's last module, and for any but the first expert's. */
static const qd_tensor *module_of(const reader *r, qd_shape shape, int part) {
    qd_slice slice;
    return qd_arch_slice(&slice, &r->weights.arch, shape, part)
               ? qd_tensors_find(&r->stored, qd_tensor_name(slice.module.text, "weight").text)
               : NULL;
}

static bool read_packed(const qd_weights *self, qd_arena *arena, qd_linear *linear) {
    const reader *r = (const reader *)self;
    const qd_gguf_type *type = qd_gguf_type_named(module_of(r, linear->shape, 0)->dtype);
    if (!type->layout)
        return false;
    linear->packed = qd_packed_new(arena, linear->shape, type->grid);
    for (int part = 0; module_of(r, linear->shape, part); part++)
        read_blocks(r, arena->device, linear->packed, module_of(r, linear->shape, part));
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
    qd_mapping_close(&r->file);
    free(r->listed.items);
    free(r);
}

/* Only linears have blocks, routed ones always do, and a stack has one grid. */
static bool type_fits(const reader *r, const qd_gguf_tensor *t, const qd_gguf_type *type) {
    if (t->role != QD_GGUF_LINEAR)
        return !type->layout;
    const qd_gguf_type *first =
        t->part ? qd_gguf_type_named(module_of(r, t->shape, 0)->dtype) : type;
    return type->layout == first->layout && t->dims[0] % type->cols == 0 &&
           (type->layout || !qd_site_is_routed(t->shape.site));
}

static bool find_tensor(reader *r, size_t place, const qd_gguf_records *records) {
    const qd_gguf_tensor *t = &r->listed.items[place];
    const qd_gguf_record *record = qd_gguf_records_find(records, t->name.text);
    if (!record)
        return t->role == QD_GGUF_BIAS;
    const qd_gguf_type *type = qd_gguf_type_numbered(record->type);
    if (!type || !type_fits(r, t, type) || memcmp(record->dims, t->dims, sizeof t->dims) != 0)
        return false;
    size_t size = qd_gguf_tensor_size(t, type);
    r->stored.items[place] = (qd_tensor){t->source.text, type->name,
                                         .bytes = r->file.bytes + record->offset, .size = size};
    json_object_set_new(r->stored.index, t->source.text, json_integer((json_int_t)place));
    return size <= r->file.size - record->offset;
}

/* NULL, or the part that is damaged. */
static const char *find_tensors(reader *r, qd_gguf_records *records) {
    if (qd_gguf_objection(&r->weights.arch))
        return "config.json";
    if (!qd_gguf_records_parse(records, r->file))
        return "its header";
    r->listed = qd_gguf_tensors_of(&r->weights.arch);
    r->stored =
        (qd_tensors){QD_NEW(qd_tensor, r->listed.count), r->listed.count, .index = json_object()};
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
                               QD_GGUF_FILE " is damaged: %s is cut short or does not fit the "
                                            "model. Make the artifact again.",
                               damaged);
}

qd_weights *qd_gguf_open(const char *folder, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/" QD_GGUF_FILE, folder);
    reader *r = QD_NEW(reader, 1);
    r->weights = (qd_weights){.has = has, read_rows, read_packed, close_reader, read_ahead};
    json_auto_t *config = qd_config_open(&r->weights.arch, folder, err);
    if (config && qd_mapping_open(&r->file, path, err) && read_header(r, err))
        return &r->weights;
    close_reader(&r->weights);
    return NULL;
}
