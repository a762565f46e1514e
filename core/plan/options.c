#include "core/plan/options.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "core/base/labels.h"
#include "core/base/memory.h"

/* Sets a field to `value`, which must be of its size. */
#define STORE(type, value)                                                                         \
    (assert(option->size == sizeof(type)),                                                         \
     memcpy((char *)options + option->offset, &(type){value}, sizeof(type)))

static void set_field(qd_job_options *options, const qd_option *option, const json_t *value) {
    const char *text = json_string_value(value);
    switch (option->kind) {
    case QD_NAME:
    case QD_KEYWORD:
        STORE(const char *, text);
        break;
    case QD_CHOICE:
        STORE(int, value ? qd_option_value(option, text) : option->absent);
        break;
    case QD_INTEGER:
        if (option->high > INT32_MAX)
            STORE(int64_t, json_integer_value(value));
        else
            STORE(int32_t, (int32_t)json_integer_value(value));
        break;
    case QD_NUMBER:
        STORE(double, json_number_value(value));
        break;
    case QD_FLAG:
    case QD_SECTION:
        STORE(bool, json_is_true(value));
        break;
    case QD_TEXTS:
    case QD_OBJECTS:
    case QD_LABELS:
        STORE(const json_t *, value);
        break;
    }
}

void qd_job_options_put(qd_job_options *options, const qd_option *option, json_t *value) {
    set_field(options, option, value);
    if (value)
        json_object_set_new(options->json, option->path, value);
    else
        json_object_del(options->json, option->path);
}

json_t *qd_job_options_get(const qd_job_options *options, const void *field) {
    return json_object_get(options->json, qd_option_of(options, field)->path);
}

bool qd_job_options_has(const qd_job_options *options, const void *field) {
    return qd_job_options_get(options, field) != NULL;
}

qd_job_options qd_job_options_copy(const qd_job_options *options) {
    qd_job_options copy = *options;
    copy.json = json_copy(options->json);
    return copy;
}

void qd_job_options_free(qd_job_options *options) {
    json_decref(options->json);
    *options = (qd_job_options){0};
}

const char *qd_job_type_name(qd_job_type type) {
    return qd_option_name(qd_option_named("type"), (int)type);
}

static bool applies(const qd_option *option, const qd_job_options *options) {
    return option->types & (int)options->type;
}

static bool is_list_of(json_type type, const qd_option *option, const json_t *value) {
    size_t count = json_array_size(value);
    for (size_t i = 0; i < count; i++)
        if (json_typeof(json_array_get(value, i)) != type)
            return false;
    return json_is_array(value) && (double)count >= option->low && (double)count <= option->high;
}

static bool is_valid(const qd_option *option, const json_t *value) {
    double number = json_is_number(value) ? json_number_value(value) : NAN;
    bool in_range = number >= option->low && number <= option->high;
    switch (option->kind) {
    case QD_NAME:
        return json_string_length(value) > 0 &&
               json_string_length(value) == strlen(json_string_value(value));
    case QD_KEYWORD:
    case QD_CHOICE:
        return qd_option_takes(option, json_string_value(value));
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
        return json_is_object(value) || (json_is_boolean(value) && option->may_be_false);
    }
}

static char *what_it_takes(const qd_option *option) {
    switch (option->kind) {
    case QD_NAME:
        return qd_format("a name, a URL or other text");
    case QD_KEYWORD:
    case QD_CHOICE: {
        json_auto_t *choices = qd_option_names(option);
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

static bool read_value(qd_job_options *options, const qd_option *option, json_t *value,
                       qd_error *err) {
    json_auto_t *respelled = option->spelling && json_is_string(value)
                                 ? json_string(option->spelling(json_string_value(value)))
                                 : NULL;
    value = respelled ? respelled : value;
    if (!is_valid(option, value)) {
        QD_AUTOFREE char *wanted = what_it_takes(option);
        QD_AUTOFREE char *given = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
        return qd_fail(err, QD_INVALID, "%s must be %s, not %.100s.", option->path, wanted, given);
    }
    double number = json_number_value(value);
    qd_job_options_put(options, option,
                       option->kind == QD_INTEGER   ? json_integer((json_int_t)number)
                       : option->kind == QD_NUMBER  ? json_real(number)
                       : option->kind == QD_SECTION ? json_boolean(!json_is_false(value))
                                                    : json_incref(value));
    return true;
}

static bool read_section(qd_job_options *options, const json_t *object, const char *section,
                         qd_error *err) {
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)object, key, value) {
        const qd_option *found = NULL;
        QD_AUTOFREE char *known = NULL;
        QD_EACH_OPTION (option) {
            const char *own = applies(option, options) ? qd_option_key_in(option, section) : NULL;
            if (own)
                qd_list_add(&known, own);
            if (own && strcmp(own, key) == 0)
                found = option;
        }
        if (!found)
            return qd_fail(
                err, QD_INVALID, "Unknown field \"%s%s%.100s\" for a job of type %s. It takes: %s.",
                section, *section ? "." : "", key, qd_job_type_name(options->type), known);
        if (!json_is_null(value) && !read_value(options, found, value, err))
            return false;
    }
    return true;
}

bool qd_job_options_read(qd_job_options *options, const json_t *request, qd_error *err) {
    *options = (qd_job_options){.json = json_object(),
                                .calibration.text.prefix = "calibration.",
                                .probe.text.prefix = "probe.",
                                .evaluation.text.prefix = "evaluation.",
                                .generation.prefix = ""};
    QD_EACH_OPTION (option)
        set_field(options, option, NULL);
    /* The type comes first, since it decides which options there are. */
    const qd_option *type = qd_option_of(options, &options->type);
    json_t *given = json_object_get(request, type->path);
    qd_job_options_put(options, type, qd_option_fallback(type));
    if (given && !json_is_null(given) && !read_value(options, type, given, err))
        return false;
    if (!read_section(options, request, "", err))
        return false;
    QD_EACH_OPTION (option)
        if (option->kind == QD_SECTION &&
            !read_section(options, json_object_get(request, option->path), option->path, err))
            return false;
    return true;
}

void qd_job_options_add_defaults(qd_job_options *options) {
    QD_EACH_OPTION (option)
        if (option->fallback && applies(option, options) &&
            !json_object_get(options->json, option->path))
            qd_job_options_put(options, option, qd_option_fallback(option));
}

static json_t *members_of(const qd_job_options *options, const qd_option *section) {
    assert(section->kind == QD_SECTION);
    json_t *members = json_object();
    QD_EACH_OPTION (option) {
        const char *key = qd_option_key_in(option, section->path);
        json_t *value = json_object_get(options->json, option->path);
        if (key && value)
            json_object_set(members, key, value);
    }
    return members;
}

json_t *qd_job_options_section(const qd_job_options *options, const bool *enabled) {
    return members_of(options, qd_option_of(options, enabled));
}

json_t *qd_job_options_request(const qd_job_options *options) {
    json_t *request = json_object();
    QD_EACH_OPTION (option) {
        json_t *value = json_object_get(options->json, option->path);
        if (option->kind == QD_SECTION && json_is_true(value))
            json_object_set_new(request, option->path, members_of(options, option));
        else if (value && qd_option_key_in(option, ""))
            json_object_set(request, option->path, value);
    }
    return request;
}

void qd_job_request_drop_metadata(json_t *request) {
    QD_EACH_OPTION (option)
        if (option->metadata_only)
            json_object_del(request, option->path);
}
