#include "core/export/gguf/container.h"

#include "core/base/memory.h"

enum { ALIGNMENT = QD_GGUF_ALIGNMENT, START = 24 };

static const uint64_t signature = 3ULL << 32 | 0x46554747; /* "GGUF", then the version */

static size_t aligned(size_t size) {
    return (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static void put_number(qd_text *out, uint64_t value, size_t size) {
    qd_text_add(out, (qd_view){(const char *)&value, size});
}

static void put_string(qd_text *out, qd_view value) {
    put_number(out, value.size, 8);
    qd_text_add(out, value);
}

static qd_text *put_key(qd_gguf_header *header, const char *key, qd_gguf_kind kind) {
    header->key_count++;
    put_string(&header->keys, qd_view_of(key));
    put_number(&header->keys, kind, 4);
    return &header->keys;
}

void qd_gguf_set_u16(qd_gguf_header *header, const char *key, int32_t value) {
    put_number(put_key(header, key, QD_GGUF_U16), (uint64_t)value, 2);
}

void qd_gguf_set_i32(qd_gguf_header *header, const char *key, int32_t value) {
    put_number(put_key(header, key, QD_GGUF_I32), (uint64_t)value, 4);
}

void qd_gguf_set_u32(qd_gguf_header *header, const char *key, int32_t value) {
    put_number(put_key(header, key, QD_GGUF_U32), (uint64_t)value, 4);
}

void qd_gguf_set_f32(qd_gguf_header *header, const char *key, float value) {
    qd_text_add(put_key(header, key, QD_GGUF_F32), (qd_view){(const char *)&value, 4});
}

void qd_gguf_set_bool(qd_gguf_header *header, const char *key, bool value) {
    put_number(put_key(header, key, QD_GGUF_BOOL), value, 1);
}

void qd_gguf_set_string(qd_gguf_header *header, const char *key, qd_view value) {
    put_string(put_key(header, key, QD_GGUF_STRING), value);
}

void qd_gguf_set_array(qd_gguf_header *header, const char *key, qd_gguf_kind kind,
                       const void *items, size_t count) {
    qd_text *out = put_key(header, key, QD_GGUF_ARRAY);
    put_number(out, kind, 4);
    put_number(out, count, 8);
    if (kind != QD_GGUF_STRING)
        qd_text_add(out, (qd_view){items, count * (kind == QD_GGUF_BOOL ? 1 : 4)});
    for (size_t i = 0; kind == QD_GGUF_STRING && i < count; i++)
        put_string(out, ((const qd_view *)items)[i]);
}

void qd_gguf_add_record(qd_gguf_header *header, const char *name, qd_gguf_record record,
                        size_t size) {
    size_t rank = record.dims[2] ? 3 : record.dims[1] ? 2 : 1;
    header->record_count++;
    put_string(&header->records, qd_view_of(name));
    put_number(&header->records, rank, 4);
    qd_text_add(&header->records, (qd_view){(const char *)record.dims, rank * 8});
    put_number(&header->records, record.type, 4);
    put_number(&header->records, header->data_size, 8);
    header->data_size += aligned(size);
}

size_t qd_gguf_file_size(const qd_gguf_header *header) {
    return aligned(START + header->keys.size + header->records.size) + header->data_size;
}

void qd_gguf_header_write(const qd_gguf_header *header, qd_writer *writer) {
    uint64_t start[] = {signature, header->record_count, header->key_count};
    qd_writer_add(writer, start, sizeof start);
    qd_writer_add(writer, header->keys.bytes, header->keys.size);
    qd_writer_add(writer, header->records.bytes, header->records.size);
    qd_gguf_pad(writer, START + header->keys.size + header->records.size);
}

void qd_gguf_header_free(qd_gguf_header *header) {
    free(header->keys.bytes);
    free(header->records.bytes);
}

void qd_gguf_pad(qd_writer *writer, size_t size) {
    qd_writer_add(writer, (char[ALIGNMENT]){0}, aligned(size) - size);
}

/* Once a read has passed the end, `ok` stays false and every read gives nothing. */
typedef struct {
    qd_view rest;
    bool ok;
} cursor;

static qd_view take(cursor *c, uint64_t size) {
    c->ok = c->ok && size <= c->rest.size;
    qd_view taken = qd_view_cut(c->rest, 0, c->ok ? size : 0);
    c->rest = qd_view_from(c->rest, taken.size);
    return taken;
}

static uint64_t take_number(cursor *c, size_t size) {
    uint64_t value = 0;
    qd_view bytes = take(c, size);
    memcpy(&value, bytes.bytes, bytes.size);
    return value;
}

static qd_view take_string(cursor *c) {
    return take(c, take_number(c, 8));
}

static void skip_key(cursor *c) {
    take_string(c);
    uint64_t kind = take_number(c, 4), count = 1;
    if (kind == QD_GGUF_ARRAY) {
        kind = take_number(c, 4);
        count = take_number(c, 8);
    }
    static const uint8_t sizes[] = {[QD_GGUF_U16] = 2,
                                    [QD_GGUF_U32] = 4,
                                    [QD_GGUF_I32] = 4,
                                    [QD_GGUF_F32] = 4,
                                    [QD_GGUF_BOOL] = 1};
    c->ok = c->ok && (kind == QD_GGUF_STRING || (kind < sizeof sizes && sizes[kind]));
    for (; c->ok && count; count--)
        take(c, kind == QD_GGUF_STRING ? take_number(c, 8) : sizes[kind]);
}

/* Its offset waits in `data.size` until the end of the header is known. */
static qd_gguf_record take_record(cursor *c) {
    qd_gguf_record record = {0};
    uint64_t rank = take_number(c, 4);
    c->ok = c->ok && rank <= QD_GGUF_RANK;
    for (uint64_t i = 0; c->ok && i < rank; i++)
        record.dims[i] = (int64_t)take_number(c, 8);
    record.type = (uint32_t)take_number(c, 4);
    record.data.size = take_number(c, 8);
    return record;
}

bool qd_gguf_records_parse(qd_gguf_records *records, qd_mapping file) {
    cursor c = {{(const char *)file.bytes, file.size}, true};
    if (take_number(&c, 8) != signature)
        return false;
    uint64_t count = take_number(&c, 8);
    for (uint64_t keys = take_number(&c, 8); c.ok && keys; keys--)
        skip_key(&c);
    records->index = records->index ? records->index : json_object();
    size_t first = records->count;
    for (; c.ok && count; count--) {
        qd_view name = take_string(&c);
        size_t i = records->count++;
        json_object_setn_new(records->index, name.bytes, name.size, json_integer((json_int_t)i));
        records->items = qd_grow(records->items, &records->capacity, i + 1, sizeof *records->items);
        records->items[i] = take_record(&c);
    }
    size_t header_size = file.size - c.rest.size;
    take(&c, aligned(header_size) - header_size);
    for (size_t i = first; c.ok && i < records->count; i++) {
        size_t offset = records->items[i].data.size;
        if (offset > c.rest.size || offset % ALIGNMENT)
            return false;
        records->items[i].data =
            (qd_mapping){(const uint8_t *)c.rest.bytes + offset, c.rest.size - offset};
    }
    return c.ok;
}

const qd_gguf_record *qd_gguf_records_find(const qd_gguf_records *records, const char *name) {
    json_t *place = json_object_get(records->index, name);
    return place ? &records->items[json_integer_value(place)] : NULL;
}

void qd_gguf_records_free(qd_gguf_records *records) {
    free(records->items);
    json_decref(records->index);
}
