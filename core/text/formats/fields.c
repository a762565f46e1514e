#include "core/text/formats/fields.h"

#include <ctype.h>

#include "core/base/json.h"
#include "core/base/memory.h"

const char *const qd_chat_fields[] = {"messages", "conversations", "conversation", NULL};
const char *const qd_prompt_fields[] = {"prompt", "question", "instruction", NULL};
const char *const qd_reply_fields[] = {"completion",  "chosen",   "output", "response",
                                       "completions", "solution", "answer", NULL};
const char *const qd_system_fields[] = {"system", "system_prompt", "system_message", NULL};
const char *const qd_tool_fields[] = {"tools", "functions", NULL};
const char *const qd_reasoning_fields[] = {"reasoning_content", "thinking", "reasoning", NULL};

bool qd_field_is_among(const char *name, const char *const *names) {
    while (*names && strcmp(name, *names) != 0)
        names++;
    return *names != NULL;
}

char *qd_field_fold(qd_view name) {
    name = qd_view_trim(name);
    char *folded = qd_format("%.*s", (int)name.size, name.bytes);
    for (char *at = folded; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return folded;
}

static bool is_folded(const char *name) {
    const char *at = name;
    while (*at && !isupper((unsigned char)*at))
        at++;
    return !*at && qd_view_trim(qd_view_of(name)).size == (size_t)(at - name);
}

void qd_fields_fold(json_t *object) {
    json_auto_t *others = json_object();
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value)
        if (!is_folded(key))
            json_object_set(others, key, value);
    json_object_foreach (others, key, value) {
        QD_AUTOFREE char *name = qd_field_fold(qd_view_of(key));
        if (qd_field_get(object, name))
            continue;
        json_object_set(object, name, value);
        json_object_del(object, key);
    }
}

char *qd_field_split(const char *field, char **second) {
    size_t size = strcspn(field, ",");
    *second = qd_field_fold(qd_view_after(qd_view_of(field + size), QD_VIEW(",")));
    return qd_field_fold((qd_view){field, size});
}

bool qd_field_is_read(qd_view name, const char *field) {
    static const char *const others[] = {"text", "input_ids", "chosen", NULL};
    QD_AUTOFREE char *folded = qd_field_fold(name);
    if (!field)
        return qd_field_is_among(folded, qd_prompt_fields) ||
               qd_field_is_among(folded, qd_chat_fields) || qd_field_is_among(folded, others);
    QD_AUTOFREE char *second = NULL;
    QD_AUTOFREE char *first = qd_field_split(field, &second);
    return *folded && (strcmp(folded, first) == 0 || strcmp(folded, second) == 0);
}

bool qd_field_is_used(qd_view name, const char *field) {
    static const char *const others[] = {
        "input",   "context", "history",         "rejected",
        "choices", "labels",  "completion_mask", "chat_template_kwargs",
        NULL};
    static const char *const *const lists[] = {qd_reply_fields, qd_system_fields, qd_tool_fields,
                                               qd_reasoning_fields, others};
    QD_AUTOFREE char *folded = qd_field_fold(name);
    bool used = qd_field_is_read(name, field) ||
                qd_view_ends(qd_view_of(folded), QD_VIEW("attention_mask"));
    for (size_t i = 0; i < QD_COUNT(lists); i++)
        used |= qd_field_is_among(folded, lists[i]);
    return used;
}

json_t *qd_field_get(const json_t *object, const char *key) {
    json_t *value = key ? json_object_get(object, key) : NULL;
    bool empty = json_is_null(value) || (json_is_string(value) && !json_string_length(value)) ||
                 (json_is_array(value) && !json_array_size(value));
    return empty ? NULL : value;
}

const char *qd_field_first(const json_t *object, const char *const *names) {
    while (*names && !qd_field_get(object, *names))
        names++;
    return *names;
}

const char *qd_field_first_key(const json_t *object, const char *const *names) {
    while (*names && !json_object_get(object, *names))
        names++;
    return *names;
}

json_t *qd_field_parse(qd_view text, json_error_t *problem) {
    json_error_t ignored;
    return qd_json_decode(text.bytes, text.size,
                          JSON_ALLOW_NUL | JSON_DECODE_ANY | QD_JSON_PYTHON_NULL,
                          problem ? problem : &ignored);
}

json_t *qd_field_decode(json_t *value) {
    return json_is_string(value) ? qd_field_parse(qd_view_string(value), NULL) : json_incref(value);
}

bool qd_field_is_prose(const json_t *value) {
    enum { SPACES = 2, UNSPACED_BYTES = 12 }; /* four characters of Chinese */
    qd_view text = qd_view_trim(qd_view_string(value));
    size_t spaces = 0, wide = 0;
    for (size_t i = 0; i < text.size; i++) {
        spaces += text.bytes[i] == ' ';
        wide += (unsigned char)text.bytes[i] >= 0x80;
        if (spaces == SPACES || wide == UNSPACED_BYTES)
            return true;
    }
    return false;
}
