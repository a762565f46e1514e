#include "core/checkpoint/safetensors.h"

#include <string.h>

#include "core/base/json.h"
#include "core/base/json_limits.h"
#include "core/base/memory.h"
#include "core/checkpoint/coding.h"

#define SINGLE "model.safetensors"
#define INDEX SINGLE ".index.json"

enum { MAX_HEADER_MIB = 128 }; /* the format's own limit is 100 MB a file */
enum { PIECE = 8 << 20 };

typedef struct {
    const char *name;
    size_t size;
} known_dtype;

/* Zeroed if it is not known. */
static known_dtype find_dtype(const char *name) {
    static const known_dtype types[] = {{"F32", 4},  {"BF16", 2},    {"F16", 2},    {"F64", 8},
                                        {"I64", 8},  {"I32", 4},     {"I16", 2},    {"I8", 1},
                                        {"U64", 8},  {"U32", 4},     {"U16", 2},    {"U8", 1},
                                        {"BOOL", 1}, {"F8_E4M3", 1}, {"F8_E5M2", 1}};
    for (size_t i = 0; name && i < QD_COUNT(types); i++)
        if (strcmp(name, types[i].name) == 0)
            return types[i];
    return (known_dtype){0};
}

size_t qd_dtype_size(const char *dtype) {
    return find_dtype(dtype).size;
}

/* SIZE_MAX if it overflows. */
static size_t size_of(const qd_tensor *tensor) {
    size_t size = qd_dtype_size(tensor->dtype);
    for (int i = 0; i < tensor->rank; i++)
        if (tensor->shape[i] < 0 || __builtin_mul_overflow(size, tensor->shape[i], &size))
            return SIZE_MAX;
    return size;
}

static bool parse_entry(qd_tensor *tensor, json_t *entry, qd_mapping data, qd_error *err) {
    json_t *shape;
    const char *dtype;
    json_int_t begin, end;
    if (json_unpack(entry, "{s:s, s:o, s:[II]}", "dtype", &dtype, "shape", &shape, "data_offsets",
                    &begin, &end) != 0 ||
        !json_is_array(shape) || json_array_size(shape) > QD_MAX_RANK)
        return qd_fail(err, QD_INVALID, "the entry for %s is malformed. Save the model again.",
                       tensor->name);
    tensor->dtype = find_dtype(dtype).name;
    if (!tensor->dtype)
        return qd_fail(err, QD_INVALID, "%s has the dtype %s. Save it as bf16, fp16 or fp32.",
                       tensor->name, dtype);
    tensor->rank = (int)json_array_size(shape);
    for (int i = 0; i < tensor->rank; i++) {
        const json_t *extent = json_array_get(shape, (size_t)i);
        tensor->shape[i] = json_is_integer(extent) ? json_integer_value(extent) : -1;
    }
    tensor->size = size_of(tensor);
    if (begin < 0 || end < begin || (size_t)(end - begin) != tensor->size)
        return qd_fail(err, QD_INVALID,
                       "the bytes of %s do not match its shape. Save the model again.",
                       tensor->name);
    if ((size_t)end > data.size)
        return qd_fail(err, QD_INVALID,
                       "the file is truncated, %zu bytes short of the end of %s. Download or "
                       "upload it again.",
                       (size_t)end - data.size, tensor->name);
    tensor->bytes = data.bytes + begin;
    return true;
}

static bool count_header(qd_tensors *tensors, qd_view header, qd_error *err) {
    return ((tensors->header_bytes += header.size) <= MAX_HEADER_MIB << 20 &&
            (tensors->header_values += qd_json_count(header)) <= QD_JSON_LIST) ||
           qd_fail(err, QD_TOO_LARGE,
                   "the model's headers are over the limit of %d MiB or %d JSON values in "
                   "all. Save it again, with less metadata.",
                   MAX_HEADER_MIB, QD_JSON_LIST);
}

static json_t *parse_header(qd_tensors *tensors, qd_mapping file, qd_mapping *data, qd_error *err) {
    uint64_t size = 0;
    if (file.size >= 8)
        memcpy(&size, file.bytes, 8);
    if (!qd_mapping_check_present(file, err))
        return NULL;
    if (size > UINT32_MAX) /* text, most likely */
        qd_error_set(err, QD_INVALID, "this is not a safetensors file. Download it again.");
    else if (file.size < 8 + size)
        qd_error_set(err, QD_INVALID, "the file is truncated. Download or upload it again.");
    else if (count_header(tensors, (qd_view){(const char *)file.bytes + 8, size}, err)) {
        *data = (qd_mapping){file.bytes + 8 + size, file.size - 8 - size};
        return qd_json_parse(file.bytes + 8, size, JSON_REJECT_DUPLICATES, "its header", err);
    }
    return NULL;
}

bool qd_tensors_equal(const qd_tensor *a, const qd_tensor *b) {
    bool equal = !a->coding && !b->coding && strcmp(a->dtype, b->dtype) == 0 &&
                 a->rank == b->rank &&
                 memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape) == 0;
    for (size_t at = 0, size; equal && at < a->size; at += size) {
        const char *left = (const char *)a->bytes + at, *right = (const char *)b->bytes + at;
        size = a->size - at < PIECE ? a->size - at : PIECE;
        equal = memcmp(left, right, size) == 0;
        qd_mapping_evict(left, size);
        qd_mapping_evict(right, size);
    }
    return equal;
}

qd_tensor *qd_tensors_put(qd_tensors *tensors, const char *name, qd_tensor tensor) {
    if (!tensors->index)
        tensors->index = json_object();
    if (!json_object_get(tensors->index, name)) {
        tensors->items =
            qd_grow(tensors->items, &tensors->capacity, tensors->count + 1, sizeof tensor);
        json_object_set_new_nocheck(tensors->index, name,
                                    json_integer((json_int_t)tensors->count++));
    }
    void *entry = json_object_iter_at(tensors->index, name);
    qd_tensor *place = &tensors->items[json_integer_value(json_object_iter_value(entry))];
    *place = tensor;
    place->name = json_object_iter_key(entry);
    return place;
}

void qd_tensors_remove(qd_tensors *tensors, const char *name) {
    json_int_t place = qd_json_integer(tensors->index, name);
    tensors->items[place] = tensors->items[--tensors->count];
    json_integer_set(json_object_get(tensors->index, tensors->items[place].name), place);
    json_object_del(tensors->index, name);
}

/* A parsed entry takes a kilobyte, so only its name goes into `kept`. */
static bool add_entries(qd_tensors *tensors, json_t *header, json_t *kept, qd_mapping data,
                        qd_error *err) {
    const char *name;
    json_t *entry;
    size_t covered = 0;
    json_object_foreach (header, name, entry) {
        bool is_metadata = strcmp(name, "__metadata__") == 0;
        json_object_set(kept, name, is_metadata ? entry : json_null());
        if (is_metadata)
            continue;
        qd_tensor tensor = {name};
        if (!parse_entry(&tensor, entry, data, err))
            return false;
        const qd_tensor *earlier = qd_tensors_find(tensors, name);
        if (earlier && !qd_tensors_equal(earlier, &tensor))
            return qd_fail(err, QD_INVALID,
                           "%s is in another shard too, with other values. Save the model again.",
                           name);
        covered += tensor.size;
        if (covered > data.size)
            return qd_fail(err, QD_INVALID, "its tensors overlap. Save the model again.");
        qd_tensors_put(tensors, name, tensor);
    }
    return covered == data.size ||
           qd_fail(err, QD_INVALID, "%zu bytes belong to no tensor. Download or upload it again.",
                   data.size - covered);
}

bool qd_tensors_add_file(qd_tensors *tensors, const char *path, qd_error *err) {
    qd_mapping file, data;
    if (!qd_mapping_open(&file, path, err))
        return false;
    json_auto_t *header = parse_header(tensors, file, &data, err);
    if (!header) {
        qd_mapping_close(&file);
        return qd_fail_within(err, "%s", qd_path_name(path));
    }
    if (!tensors->headers)
        tensors->headers = json_array();
    size_t count = json_array_size(tensors->headers);
    tensors->files = qd_grow(tensors->files, &tensors->file_capacity, count + 1, sizeof file);
    tensors->files[count] = file;
    json_t *kept = json_object();
    json_array_append_new(tensors->headers, kept);
    return add_entries(tensors, header, kept, data, err) ||
           qd_fail_within(err, "%s", qd_path_name(path));
}

bool qd_folder_has(const char *folder, const char *name) {
    QD_AUTOFREE char *path = qd_format("%s/%s", folder, name);
    return qd_path_exists(path);
}

static json_t *read_shard_names(const char *folder, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/" INDEX, folder);
    json_auto_t *index = qd_json_load_within(path, 0, QD_JSON_LIST, err);
    json_auto_t *shards = json_object();
    const char *name;
    json_t *file;
    json_object_foreach (json_object_get(index, "weight_map"), name, file) {
        const char *shard = json_string_value(file);
        if (!shard || strchr(shard, '/') || !shard[strspn(shard, ".")]) {
            qd_error_set(err, QD_INVALID, INDEX " must give a plain file name for %s.", name);
            return NULL;
        }
        json_object_set_new(shards, shard, json_true());
    }
    if (index && !json_object_size(shards))
        qd_error_set(err, QD_INVALID, INDEX " has no weight_map. Save the model again.");
    return json_object_size(shards) ? json_incref(shards) : NULL;
}

/* Saving in one file over shards deletes them and leaves their index, which transformers then
 * passes over. Saving in shards over one file leaves that file, which it then loads. */
json_t *qd_weight_files(const char *folder, qd_error *err) {
    bool single = qd_folder_has(folder, SINGLE);
    if (!qd_folder_has(folder, INDEX)) {
        if (!single)
            qd_error_set(err, QD_INVALID,
                         "There is no " SINGLE " and no " INDEX ". Pickles (.bin, .pt) are never "
                         "opened: save the model as safetensors.");
        return single ? json_pack("{s:b}", SINGLE, true) : NULL;
    }
    json_auto_t *shards = read_shard_names(folder, err);
    if (!shards)
        return NULL;
    bool rival = single && !json_object_get(shards, SINGLE);
    const char *shard;
    json_t *value;
    json_object_foreach (shards, shard, value) {
        if (qd_folder_has(folder, shard))
            continue;
        if (rival)
            return json_pack("{s:b}", SINGLE, true);
        qd_error_set(err, QD_INVALID,
                     "The shard %s is missing. Upload every file that " INDEX " names.", shard);
        return NULL;
    }
    if (rival)
        qd_error_set(err, QD_INVALID,
                     "The folder has two sets of weights: " SINGLE ", and the shards that " INDEX
                     " names, such as %.200s. One is left from an earlier save. Delete that one.",
                     json_object_iter_key(json_object_iter(shards)));
    return rival ? NULL : json_incref(shards);
}

bool qd_tensors_add_files(qd_tensors *tensors, const char *folder, json_t *files, qd_error *err) {
    const char *name;
    json_t *value;
    json_object_foreach (files, name, value) {
        QD_AUTOFREE char *path = qd_format("%s/%s", folder, name);
        if (!qd_tensors_add_file(tensors, path, err))
            return false;
    }
    return true;
}

bool qd_tensors_add_folder(qd_tensors *tensors, const char *folder, qd_error *err) {
    json_auto_t *files = qd_weight_files(folder, err);
    return files && qd_tensors_add_files(tensors, folder, files, err);
}

const qd_tensor *qd_tensors_find(const qd_tensors *tensors, const char *name) {
    json_t *place = json_object_get(tensors->index, name);
    return place ? &tensors->items[json_integer_value(place)] : NULL;
}

void qd_tensors_close(qd_tensors *tensors) {
    for (size_t i = 0; i < json_array_size(tensors->headers); i++)
        qd_mapping_close(&tensors->files[i]);
    json_decref(tensors->index);
    json_decref(tensors->headers);
    free(tensors->files);
    free(tensors->items);
    *tensors = (qd_tensors){0};
}

/* Wider elements go first, which aligns every tensor. */
static int by_place(const void *left, const void *right) {
    const qd_tensor *a = left, *b = right;
    int wider = (int)qd_dtype_size(b->dtype) - (int)qd_dtype_size(a->dtype);
    return wider ? wider : strcmp(a->name, b->name);
}

static void write_bytes(qd_writer *writer, const qd_tensor *tensor) {
    QD_AUTOFREE void *decoded = tensor->coding ? qd_coding_decode_all(tensor) : NULL;
    qd_writer_add(writer, decoded ? decoded : tensor->bytes, tensor->size);
}

bool qd_safetensors_write(const char *path, const qd_tensor *tensors, size_t count,
                          json_t *metadata, qd_error *err) {
    QD_AUTOFREE qd_tensor *sorted = QD_NEW(qd_tensor, count);
    for (size_t i = 0; i < count; i++)
        sorted[i] = tensors[i];
    qsort(sorted, count, sizeof *sorted, by_place);
    json_auto_t *header = json_pack("{s:O}", "__metadata__", metadata);
    json_int_t offset = 0;
    for (qd_tensor *tensor = sorted; tensor < sorted + count; tensor++) {
        json_t *shape = json_array();
        for (int i = 0; i < tensor->rank; i++)
            json_array_append_new(shape, json_integer(tensor->shape[i]));
        tensor->size = size_of(tensor);
        json_int_t end = offset + (json_int_t)tensor->size;
        json_object_set_new(header, tensor->name,
                            json_pack("{s:s, s:o, s:[II]}", "dtype", tensor->dtype, "shape", shape,
                                      "data_offsets", offset, end));
        offset = end;
    }
    qd_writer *writer = qd_writer_open(path, err);
    if (!writer)
        return false;
    QD_AUTOFREE char *text = json_dumps(header, JSON_COMPACT);
    uint64_t length = strlen(text), padded = (length + 7) / 8 * 8;
    qd_writer_add(writer, &padded, sizeof padded);
    qd_writer_add(writer, text, length);
    qd_writer_add(writer, "       ", padded - length);
    for (size_t i = 0; i < count; i++)
        write_bytes(writer, &sorted[i]);
    return qd_writer_commit(writer, err);
}
