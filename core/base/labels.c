#include "core/base/labels.h"

#include <ctype.h>
#include <string.h>

#include "core/base/memory.h"

static bool is_key(const char *key) {
    size_t length = 0;
    while (key[length] && (isalnum((unsigned char)key[length]) || strchr("._/-", key[length])))
        length++;
    return length && length <= QD_MAX_LABEL_KEY && !key[length];
}

static bool is_value(const json_t *value) {
    const char *text = json_string_value(value);
    size_t characters = 0;
    for (const char *at = text; at && *at; at++)
        characters += (*at & 0xC0) != 0x80;
    return text && characters <= QD_MAX_LABEL_VALUE && !strchr(text, ',');
}

static bool all_valid(const json_t *labels, bool is_filter) {
    const char *key;
    const json_t *value;
    json_object_foreach ((json_t *)labels, key, value)
        if (!is_key(key) || !(is_value(value) || (is_filter && json_is_null(value))))
            return false;
    return json_is_object(labels) && json_object_size(labels) <= QD_MAX_LABELS;
}

bool qd_labels_valid(const json_t *labels) {
    return all_valid(labels, false);
}

json_t *qd_labels_parse(const char *text, bool is_filter, qd_error *err) {
    json_auto_t *labels = json_object();
    QD_AUTOFREE char *copy = qd_format("%s", text);
    for (char *rest = copy, *value; (value = strsep(&rest, ","));) {
        const char *key = strsep(&value, "=");
        json_object_set_new(labels, key, value ? json_string(value) : json_null());
    }
    if (all_valid(labels, is_filter))
        return json_incref(labels);
    qd_error_set(err, QD_INVALID, "'labels' must be KEY=VALUE pairs, separated by commas: %s.",
                 QD_LABELS_RULE);
    return NULL;
}

json_t *qd_labels_schema(void) {
    return json_pack("{si s{ss si} s{ss ss si}}", "maxProperties", QD_MAX_LABELS, "propertyNames",
                     "pattern", "^[A-Za-z0-9._/-]+$", "maxLength", QD_MAX_LABEL_KEY,
                     "additionalProperties", "type", "string", "pattern", "^[^,]*$", "maxLength",
                     QD_MAX_LABEL_VALUE);
}
