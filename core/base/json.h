/* What quantd adds to jansson. */
#pragma once

#include <jansson.h>

#include "core/base/error.h"

/* JSON as a string, without the backslashes. */
#define QD_JSON(...) #__VA_ARGS__

/* Flags beside jansson's, to read what Python writes. With either, an integer past 64 bits becomes
 * a real, and half a surrogate pair U+FFFD. */
enum {
    QD_JSON_PYTHON = 1 << 20,      /* NaN and Infinity become {"__float__": "NaN"} and the like */
    QD_JSON_PYTHON_NULL = 1 << 21, /* they become null */
};

/* json_loadb, with those flags. */
json_t *qd_json_decode(const void *bytes, size_t size, size_t flags, json_error_t *problem);

/* Parses a JSON object, skipping a byte-order mark. `name` is what errors call the text. */
json_t *qd_json_parse(const void *bytes, size_t size, size_t flags, const char *name,
                      qd_error *err);
/* The same for a file, always with QD_JSON_PYTHON. */
json_t *qd_json_load(const char *path, size_t flags, qd_error *err);

/* Indented text that ends in a newline. The caller frees it. */
char *qd_json_text(const json_t *value);
/* Writes that text durably. */
bool qd_json_save(const char *path, const json_t *value, qd_error *err);

/* null where the value is not finite. */
json_t *qd_json_number(double value);
json_t *qd_json_numbers(const double *values, size_t count);
/* The other way, with NaN for null. The caller frees them. */
double *qd_json_doubles(const json_t *array);

/* An object's member, or NULL, 0 or false where it is absent or of another type. */
const char *qd_json_string(const json_t *object, const char *key);
double qd_json_real(const json_t *object, const char *key);
json_int_t qd_json_integer(const json_t *object, const char *key);
bool qd_json_flag(const json_t *object, const char *key);
/* Whether Python would take that member for true. */
bool qd_json_truthy(const json_t *object, const char *key);
/* Whether that member is the string `value`. */
bool qd_json_is(const json_t *object, const char *key, const char *value);
/* The first object of which that holds, or NULL. Borrowed. */
json_t *qd_json_find(const json_t *array, const char *key, const char *value);
