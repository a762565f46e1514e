#include "core/base/json.h"

#include <math.h>
#include <string.h>

#include "core/base/file.h"
#include "core/base/memory.h"

enum { MAX_FILE_BYTES = 128 << 20 };

json_t *qd_json_parse(const void *bytes, size_t size, size_t flags, const char *name,
                      qd_error *err) {
    size_t mark = qd_byte_order_mark(bytes, size);
    json_error_t problem;
    json_t *value = json_loadb((const char *)bytes + mark, size - mark, flags, &problem);
    if (json_is_object(value))
        return value;
    if (value)
        qd_error_set(err, QD_INVALID, "%s must be a JSON object, not an array.", name);
    else
        qd_error_set(err, QD_INVALID, "%s is not valid UTF-8 JSON: %s (line %d, column %d).", name,
                     problem.text, problem.line, problem.column);
    json_decref(value);
    return NULL;
}

json_t *qd_json_load(const char *path, size_t flags, qd_error *err) {
    qd_mapping file;
    if (!qd_mapping_open(&file, path, err))
        return NULL;
    json_t *value = NULL;
    if (file.size > MAX_FILE_BYTES)
        qd_error_set(err, QD_TOO_LARGE, "%s is over the limit of %d MiB for a JSON file.",
                     qd_path_name(path), MAX_FILE_BYTES >> 20);
    else if (!qd_mapping_check_present(file, err))
        qd_error_prefix(err, "%s", qd_path_name(path));
    else
        value = qd_json_parse(file.bytes, file.size, flags, qd_path_name(path), err);
    qd_mapping_close(&file);
    return value;
}

char *qd_json_text(const json_t *value) {
    /* 15 digits give back any decimal that a person typed, with no trailing noise. */
    QD_AUTOFREE char *text = json_dumps(value, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    return qd_format("%s\n", text);
}

bool qd_json_save(const char *path, const json_t *value, qd_error *err) {
    QD_AUTOFREE char *text = qd_json_text(value);
    return qd_file_write(path, text, strlen(text), err);
}

json_t *qd_json_number(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *qd_json_numbers(const double *values, size_t count) {
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(array, qd_json_number(values[i]));
    return array;
}

const char *qd_json_string(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

double qd_json_real(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

json_int_t qd_json_integer(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

bool qd_json_flag(const json_t *object, const char *key) {
    return json_is_true(json_object_get(object, key));
}

bool qd_json_is(const json_t *object, const char *key, const char *value) {
    const char *found = qd_json_string(object, key);
    return found && strcmp(found, value) == 0;
}

json_t *qd_json_find(const json_t *array, const char *key, const char *value) {
    for (size_t i = 0; i < json_array_size(array); i++)
        if (qd_json_is(json_array_get(array, i), key, value))
            return json_array_get(array, i);
    return NULL;
}

double *qd_json_doubles(const json_t *array) {
    double *values = QD_NEW(double, json_array_size(array));
    for (size_t i = 0; i < json_array_size(array); i++)
        values[i] = json_is_number(json_array_get(array, i))
                        ? json_number_value(json_array_get(array, i))
                        : NAN;
    return values;
}
