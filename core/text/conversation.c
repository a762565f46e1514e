#include "core/text/conversation.h"

#include <strings.h>

#include "core/base/json.h"
#include "core/base/memory.h"

static const char *usual_role(const char *role) {
    static const char *const roles[][2] = {
        {"user", "user"},     {"human", "user"},       {"assistant", "assistant"},
        {"gpt", "assistant"}, {"bot", "assistant"},    {"chatgpt", "assistant"},
        {"system", "system"}, {"observation", "tool"},
    };
    for (size_t i = 0; i < QD_COUNT(roles); i++)
        if (strcasecmp(role, roles[i][0]) == 0)
            return roles[i][1];
    return role;
}

/* Parquet gives every turn all the members that any has, and templates test for their presence. */
static json_t *message_of(json_t *turn) {
    json_t *message = json_object(), *value;
    const char *name;
    json_object_foreach (turn, name, value) {
        const char *key = strcmp(name, "from") == 0    ? "role"
                          : strcmp(name, "value") == 0 ? "content"
                                                       : name;
        if (strcmp(key, "role") == 0 && json_is_string(value))
            json_object_set_new(message, key, json_string(usual_role(json_string_value(value))));
        else if (!json_is_null(value) ||
                 (strcmp(key, "content") == 0 && !json_object_get(message, key)))
            json_object_set(message, key, value);
    }
    return message;
}

bool qd_conversation_add(json_t *messages, const json_t *turns, qd_error *err) {
    if (!json_is_array(turns))
        return qd_fail(err, QD_INVALID,
                       "A conversation must be a JSON list of {\"role\", \"content\"}. For a "
                       "table's cell, write it with json.dumps.");
    for (size_t i = 0; i < json_array_size(turns); i++) {
        json_t *message = message_of(json_array_get(turns, i));
        json_array_append_new(messages, message);
        const json_t *content = json_object_get(message, "content");
        if (!qd_json_string(message, "role") ||
            !(json_is_string(content) || json_is_array(content) ||
              json_object_get(message, "tool_calls")))
            return qd_fail(err, QD_INVALID,
                           "Message %zu needs \"role\" and \"content\", or \"from\" and \"value\", "
                           "as strings.",
                           i + 1);
    }
    return true;
}

json_t *qd_conversation_prompt(const json_t *messages) {
    size_t end = json_array_size(messages);
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (qd_json_is(json_array_get(messages, i), "role", "assistant"))
            end = i;
    json_t *prompt = json_array();
    for (size_t i = 0; i < end; i++)
        json_array_append(prompt, json_array_get(messages, i));
    return prompt;
}

void qd_conversation_spell(const json_t *messages, qd_text *text) {
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        QD_AUTOFREE char *content =
            json_dumps(json_object_get(message, "content"), JSON_ENCODE_ANY | JSON_SORT_KEYS);
        qd_text_add(text, qd_view_member(message, "role"));
        qd_text_add(text, qd_view_of(content ? content : "null"));
    }
}
