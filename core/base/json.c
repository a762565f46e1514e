#include "core/base/json.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <string.h>

#include "core/base/file.h"
#include "core/base/memory.h"

enum { MAX_FILE_BYTES = 128 << 20, MAX_TAGGED_FLOATS = 1 << 16 };

/* The size of the string, the word or the single byte that starts here. */
static size_t token_size(const char *at, size_t left) {
    size_t size = 0;
    if (*at == '"') {
        for (size = 1; size < left && at[size] != '"'; size++)
            size += at[size] == '\\';
        return size < left ? size + 1 : left;
    }
    while (size < left && at[size] && (isalnum((unsigned char)at[size]) || strchr("+-.", at[size])))
        size++;
    return size ? size : 1;
}

/* Python's name for a word that it reads as a float that is not finite, or NULL. */
static const char *special_float(const char *word) {
    if (strcmp(word, "NaN") == 0)
        return "NaN";
    const char *size = word + (*word == '-');
    bool infinite = strcmp(size, "Infinity") == 0 ||
                    (!size[strspn(size, "0123456789+-.eE")] && isinf(strtod(size, NULL)));
    return !infinite ? NULL : size == word ? "Infinity" : "-Infinity";
}

static bool is_huge_integer(const char *word) {
    char *end;
    errno = 0;
    return strtoll(word, &end, 10) && errno == ERANGE && !*end;
}

/* `digits` may follow its "d": "89ab" for the first half of a pair, and "cdef" for the second. */
static bool is_surrogate(const char *at, size_t left, const char *digits) {
    return left >= 6 && at[0] == '\\' && at[1] == 'u' && tolower((unsigned char)at[2]) == 'd' &&
           at[3] && strchr(digits, tolower((unsigned char)at[3]));
}

/* Writes a string, with U+FFFD for each surrogate that lacks its other half. */
static void write_string(FILE *out, const char *text, size_t size) {
    for (size_t at = 0, length; at < size; at += length) {
        bool high = is_surrogate(text + at, size - at, "89ab");
        bool paired = high && is_surrogate(text + at + 6, size - at - 6, "cdef");
        bool lone = !paired && (high || is_surrogate(text + at, size - at, "cdef"));
        length = paired ? 12 : lone ? 6 : text[at] == '\\' && at + 1 < size ? 2 : 1;
        fwrite_unlocked(lone ? "\\ufffd" : text + at, 1, length, out);
    }
}

/* The text as strict JSON. transformers reads the tagged floats back as floats, and nothing here
 * takes them for numbers. Each is a whole object in memory, so only so many are made. */
static char *respelled(const char *text, size_t size, bool as_null, size_t *new_size) {
    char *strict = NULL;
    FILE *out = open_memstream(&strict, new_size);
    for (size_t at = 0, length, tagged = 0; out && at < size; at += length) {
        length = token_size(text + at, size - at);
        QD_AUTOFREE char *word =
            length > 2 && text[at] != '"' ? qd_format("%.*s", (int)length, text + at) : NULL;
        const char *special = word ? special_float(word) : NULL;
        if (text[at] == '"')
            write_string(out, text + at, length);
        else if (special && as_null)
            fputs("null", out);
        else if (special && tagged++ < MAX_TAGGED_FLOATS)
            fprintf(out, "{\"__float__\":\"%s\"}", special);
        else if (word && is_huge_integer(word))
            fprintf(out, "%s.0", word);
        else
            fwrite(text + at, 1, length, out);
    }
    if (out)
        fclose(out);
    return strict;
}

json_t *qd_json_decode(const void *bytes, size_t size, size_t flags, json_error_t *problem) {
    size_t own = flags & (QD_JSON_PYTHON | QD_JSON_PYTHON_NULL);
    json_t *value = json_loadb(bytes, size, flags ^ own, problem);
    if (value || !own)
        return value;
    QD_AUTOFREE char *strict = respelled(bytes, size, own & QD_JSON_PYTHON_NULL, &size);
    return strict ? json_loadb(strict, size, flags ^ own, problem) : NULL;
}

json_t *qd_json_parse(const void *bytes, size_t size, size_t flags, const char *name,
                      qd_error *err) {
    size_t mark = qd_byte_order_mark(bytes, size);
    json_error_t problem;
    json_t *value = qd_json_decode((const char *)bytes + mark, size - mark, flags, &problem);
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
        value =
            qd_json_parse(file.bytes, file.size, flags | QD_JSON_PYTHON, qd_path_name(path), err);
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

bool qd_json_truthy(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) ||
           json_array_size(value) || json_object_size(value);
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
