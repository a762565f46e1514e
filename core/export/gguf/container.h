/* GGUF's container, version 3, little-endian: "GGUF", u32 version, u64 tensor count, u64 key count,
 * the keys, the tensor records, and then the tensors' bytes, each at a multiple of 32. */
#pragma once

#include "core/base/file.h"
#include "core/base/view.h"

enum { QD_GGUF_ALIGNMENT = 32 };

typedef enum {
    QD_GGUF_U16 = 2,
    QD_GGUF_U32 = 4,
    QD_GGUF_I32,
    QD_GGUF_F32,
    QD_GGUF_BOOL,
    QD_GGUF_STRING,
    QD_GGUF_ARRAY,
} qd_gguf_kind;

/* Start it zeroed. */
typedef struct {
    qd_text keys, records;
    uint64_t key_count, record_count, data_size;
} qd_gguf_header;

void qd_gguf_set_u16(qd_gguf_header *header, const char *key, int32_t value);
void qd_gguf_set_u32(qd_gguf_header *header, const char *key, int32_t value);
void qd_gguf_set_i32(qd_gguf_header *header, const char *key, int32_t value);
void qd_gguf_set_f32(qd_gguf_header *header, const char *key, float value);
void qd_gguf_set_bool(qd_gguf_header *header, const char *key, bool value);
void qd_gguf_set_string(qd_gguf_header *header, const char *key, qd_view value);
/* `items` are int32_t, float, bool or qd_view, as `kind` says. */
void qd_gguf_set_array(qd_gguf_header *header, const char *key, qd_gguf_kind kind,
                       const void *items, size_t count);

enum { QD_GGUF_RANK = 3 };

typedef struct {
    uint32_t type;              /* ggml's number */
    int64_t dims[QD_GGUF_RANK]; /* innermost first; 0 past its rank */
    qd_mapping data;            /* only when read: from its start to the end of its file */
} qd_gguf_record;

void qd_gguf_add_record(qd_gguf_header *header, const char *name, qd_gguf_record record,
                        size_t size);
/* With its tensors. */
size_t qd_gguf_file_size(const qd_gguf_header *header);
void qd_gguf_header_write(const qd_gguf_header *header, qd_writer *writer);
void qd_gguf_header_free(qd_gguf_header *header);
/* Follows `size` bytes with the zeros that align what comes next. */
void qd_gguf_pad(qd_writer *writer, size_t size);

/* The records of any number of files. Start it zeroed, and free it even on failure. */
typedef struct {
    qd_gguf_record *items;
    size_t count, capacity;
    json_t *index; /* name -> place in `items` */
} qd_gguf_records;

/* Adds a file's. False if its header is damaged. */
bool qd_gguf_records_parse(qd_gguf_records *records, qd_mapping file);
const qd_gguf_record *qd_gguf_records_find(const qd_gguf_records *records, const char *name);
void qd_gguf_records_free(qd_gguf_records *records);
