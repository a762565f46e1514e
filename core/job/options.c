#include "core/job/options.h"

#include <math.h>
#include <string.h>

#include "core/base/json.h"
#include "core/base/labels.h"
#include "core/base/memory.h"
#include "core/job/option_table.h"

#define EACH_OPTION(option)                                                                        \
    for (const qd_option *(option) = qd_options; (option) < qd_options + qd_option_count;          \
         (option)++)

static const qd_option *find(const char *path) {
    EACH_OPTION (option)
        if (strcmp(option->path, path) == 0)
            return option;
    return NULL;
}

/* The option's key within `section` ("" for the top), or NULL if it lies elsewhere. */
static const char *key_in(const qd_option *option, const char *section) {
    const char *dot = strchr(option->path, '.');
    size_t length = dot ? (size_t)(dot - option->path) : 0;
    if (length != strlen(section) || strncmp(option->path, section, length) != 0)
        return NULL;
    return dot ? dot + 1 : option->path;
}

json_t *qd_option_choices(const char *path) {
    json_t *choices = json_array();
    for (const char *word = find(path)->choices; *word; word += strspn(word, " ")) {
        size_t length = strcspn(word, " ");
        json_array_append_new(choices, json_stringn(word, length));
        word += length;
    }
    return choices;
}

int qd_option_place(const char *path, const char *choice) {
    json_auto_t *choices = qd_option_choices(path);
    for (size_t i = 0; choice && i < json_array_size(choices); i++)
        if (strcmp(json_string_value(json_array_get(choices, i)), choice) == 0)
            return (int)i;
    return -1;
}

int qd_option_choice(const json_t *options, const char *path) {
    int place = qd_option_place(path, qd_json_string(options, path));
    return place < 0 ? 0 : place;
}

static bool applies(const qd_option *option, const json_t *options) {
    return option->types & 1 << qd_option_choice(options, "type");
}

static bool is_list_of(json_type type, const qd_option *option, const json_t *value) {
    size_t count = json_array_size(value);
    for (size_t i = 0; i < count; i++)
        if (json_typeof(json_array_get(value, i)) != type)
            return false;
    return (double)count >= option->low && (double)count <= option->high;
}

static bool is_valid(const qd_option *option, const json_t *value) {
    double number = json_is_number(value) ? json_number_value(value) : NAN;
    bool in_range = number >= option->low && number <= option->high;
    switch (option->kind) {
    case QD_NAME:
        return json_string_length(value) > 0 &&
               json_string_length(value) == strlen(json_string_value(value));
    case QD_CHOICE:
        return qd_option_place(option->path, json_string_value(value)) >= 0;
    case QD_INTEGER:
        return in_range && number == floor(number);
    case QD_NUMBER:
        return in_range;
    case QD_FLAG:
        return json_is_boolean(value);
    case QD_TEXTS:
        return is_list_of(JSON_STRING, option, value);
    case QD_OBJECTS:
        return is_list_of(JSON_OBJECT, option, value);
    case QD_LABELS:
        return qd_labels_valid(value);
    default:
        return json_is_object(value) ||
               (json_is_boolean(value) && strcmp(option->path, "evaluation") == 0);
    }
}

static char *what_it_takes(const qd_option *option) {
    switch (option->kind) {
    case QD_NAME:
        return qd_format("a name, a URL or other text");
    case QD_CHOICE: {
        json_auto_t *choices = qd_option_choices(option->path);
        QD_AUTOFREE char *list = json_dumps(choices, 0);
        return qd_format("one of %s", list);
    }
    case QD_INTEGER:
        return qd_format("a whole number from %.0f to %.0f", option->low, option->high);
    case QD_NUMBER:
        return qd_format("a number from %g to %g", option->low, option->high);
    case QD_FLAG:
        return qd_format("true or false");
    case QD_TEXTS:
        return qd_format("a list of %.0f to %.0f strings", option->low, option->high);
    case QD_OBJECTS:
        return qd_format("a list of %.0f to %.0f objects", option->low, option->high);
    case QD_LABELS:
        return qd_format("an object of %s", QD_LABELS_RULE);
    default:
        return qd_format("an object");
    }
}

static bool read_value(json_t *options, const qd_option *option, json_t *value, qd_error *err) {
    if (!is_valid(option, value)) {
        QD_AUTOFREE char *wanted = what_it_takes(option);
        QD_AUTOFREE char *given = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
        return qd_fail(err, QD_INVALID, "%s must be %s, not %.100s.", option->path, wanted, given);
    }
    double number = json_number_value(value);
    json_object_set_new(options, option->path,
                        option->kind == QD_INTEGER   ? json_integer((json_int_t)number)
                        : option->kind == QD_NUMBER  ? json_real(number)
                        : option->kind == QD_SECTION ? json_boolean(!json_is_false(value))
                                                     : json_incref(value));
    return true;
}

static bool read_section(json_t *options, const json_t *object, const char *section,
                         qd_error *err) {
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)object, key, value) {
        const qd_option *found = NULL;
        QD_AUTOFREE char *known = NULL;
        EACH_OPTION (option) {
            const char *own = applies(option, options) ? key_in(option, section) : NULL;
            if (own)
                qd_list_add(&known, own);
            if (own && strcmp(own, key) == 0)
                found = option;
        }
        if (!found)
            return qd_fail(
                err, QD_INVALID, "Unknown field \"%s%s%.100s\" for a job of type %s. It takes: %s.",
                section, *section ? "." : "", key, qd_json_string(options, "type"), known);
        if (!json_is_null(value) && !read_value(options, found, value, err))
            return false;
    }
    return true;
}

json_t *qd_options_read(const json_t *request, qd_error *err) {
    json_auto_t *options = json_pack("{s:s}", "type", "quantize");
    json_t *type = json_object_get(request, "type");
    if (type && !json_is_null(type) && !read_value(options, find("type"), type, err))
        return NULL;
    if (!read_section(options, request, "", err))
        return NULL;
    EACH_OPTION (option)
        if (option->kind == QD_SECTION &&
            !read_section(options, json_object_get(request, option->path), option->path, err))
            return NULL;
    return json_incref(options);
}

static json_t *fallback_of(const qd_option *option) {
    return option->fallback ? json_loads(option->fallback, JSON_DECODE_ANY, NULL) : NULL;
}

void qd_options_add_defaults(json_t *options) {
    EACH_OPTION (option)
        if (option->fallback && applies(option, options) && !json_object_get(options, option->path))
            json_object_set_new(options, option->path, fallback_of(option));
}

json_t *qd_options_nest(const json_t *options) {
    json_t *request = json_object(), *section = NULL;
    EACH_OPTION (option) {
        json_t *value = json_object_get(options, option->path);
        const char *dot = strchr(option->path, '.');
        if (option->kind == QD_SECTION) {
            section = json_is_true(value) ? json_object() : NULL;
            if (value)
                json_object_set_new(request, option->path, section ? section : json_false());
        } else if (value && (!dot || section)) {
            json_object_set(dot ? section : request, dot ? dot + 1 : option->path, value);
        }
    }
    return request;
}

void qd_options_drop_outward(json_t *request) {
    EACH_OPTION (option)
        if (option->outward)
            json_object_del(request, option->path);
}

static json_t *schema_of(const qd_option *option) {
    static const char *const types[] = {"string", "string", "integer", "number", "boolean",
                                        "array",  "array",  "object",  "object"};
    json_t *schema =
        json_pack("{s:s, s:o*}", "description", option->help, "default", fallback_of(option));
    json_int_t low = (json_int_t)option->low, high = (json_int_t)option->high;
    json_auto_t *limits =
        option->kind == QD_CHOICE    ? json_pack("{s:o}", "enum", qd_option_choices(option->path))
        : option->kind == QD_INTEGER ? json_pack("{s:I, s:I}", "minimum", low, "maximum", high)
        : option->kind == QD_NUMBER
            ? json_pack("{s:f, s:f}", "minimum", option->low, "maximum", option->high)
        : option->kind == QD_TEXTS   ? json_pack("{s:{s:s}, s:I, s:I}", "items", "type", "string",
                                                 "minItems", low, "maxItems", high)
        : option->kind == QD_OBJECTS ? json_pack("{s:{s:s}, s:I, s:I}", "items", "type", "object",
                                                 "minItems", low, "maxItems", high)
        : option->kind == QD_LABELS  ? qd_labels_schema()
        : option->kind == QD_NAME    ? json_pack("{s:i}", "minLength", 1)
        : option->kind == QD_SECTION
            ? json_pack("{s:{}, s:b}", "properties", "additionalProperties", false)
            : json_object();
    json_object_update(schema, limits);
    /* null counts as absent. */
    json_object_set_new(schema, "type",
                        json_pack("[s s* s]", types[option->kind],
                                  strcmp(option->path, "evaluation") == 0 ? "boolean" : NULL,
                                  "null"));
    json_array_append_new(json_object_get(schema, "enum"), json_null());
    json_auto_t *names = qd_option_choices("type");
    json_t *job_types = json_array();
    for (size_t i = 0; i < json_array_size(names); i++)
        if (option->types & 1 << i)
            json_array_append(job_types, json_array_get(names, i));
    json_object_set_new(schema, "x-job-types", job_types);
    return schema;
}

json_t *qd_options_schema(void) {
    json_t *top = json_object(), *section = NULL;
    EACH_OPTION (option) {
        json_t *schema = schema_of(option);
        const char *dot = strchr(option->path, '.');
        json_object_set_new(dot ? section : top, dot ? dot + 1 : option->path, schema);
        if (option->kind == QD_SECTION)
            section = json_object_get(schema, "properties");
    }
    return json_pack("{s:s, s:o, s:b}", "type", "object", "properties", top, "additionalProperties",
                     false);
}
