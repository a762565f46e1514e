#include "core/text/conversation.h"

#include <strings.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/text/formats/fields.h"
#include "core/text/tool_calls.h"

static const char *const role_keys[] = {"role", "from", "speaker", "author", NULL};
static const char *const content_keys[] = {"content", "value", "text", "parts", "refusal", NULL};
static const char *const call_keys[] = {"tool_calls", "function_call", NULL};

/* One turn, while its parts are gathered. */
typedef struct {
    json_t *messages; /* tools' results among the parts go here, as turns of their own */
    qd_text content, reasoning;
    json_t *calls;
} turn_parts;

/* NULL for a role that has no usual name. "call" is an assistant whose content is a tool call. */
static const char *usual_role(const char *role) {
    static const char *const roles[][7] = {
        {"user", "human", "prompter"},
        {"assistant", "gpt", "bot", "chatgpt", "model", "ai"},
        {"system", "developer"},
        {"tool", "observation", "function", "function_response", "tool_response", "ipython"},
        {"call", "function_call", "tool_call"},
    };
    for (size_t i = 0; role && i < QD_COUNT(roles); i++)
        for (const char *const *name = roles[i]; *name; name++)
            if (strcasecmp(role, *name) == 0)
                return roles[i][0];
    return NULL;
}

static const char *role_of(const json_t *turn) {
    return json_string_value(qd_field_get(turn, qd_field_first(turn, role_keys)));
}

/* Servers put a newline between parts, and templates that take parts put nothing. So there is one
 * only where the parts bring no white space of their own. */
static void add_text(qd_text *text, qd_view more) {
    if (text->size && more.size && qd_view_trim_end(qd_text_view(text)).size == text->size &&
        qd_view_trim_start(more).size == more.size)
        qd_text_add(text, QD_VIEW("\n"));
    qd_text_add(text, more);
}

static bool add_turn(json_t *messages, json_t *turn, qd_error *err);

static bool add_part(turn_parts *to, json_t *part, qd_error *err) {
    static const char *const text_types[] = {"text", "input_text", "output_text", "refusal", NULL};
    const char *type = qd_json_string(part, "type");
    if (qd_json_is(part, "type", "tool_use"))
        return qd_tool_calls_add(to->calls, part, err);
    if (qd_json_is(part, "type", "tool_result")) {
        json_t *content = qd_field_get(part, "content");
        json_auto_t *result = json_pack("{s:s,s:o,s:O*}", "role", "tool", "content",
                                        content ? json_incref(content) : json_string(""),
                                        "tool_call_id", qd_field_get(part, "tool_use_id"));
        return add_turn(to->messages, result, err);
    }
    bool reasons = type && qd_field_is_among(type, qd_reasoning_fields);
    const char *key = reasons && qd_json_string(part, type) ? type : NULL;
    for (const char *const *name = content_keys; !key && *name; name++)
        key = qd_json_string(part, *name) ? *name : NULL;
    if (!key && qd_json_is(part, "type", "text") && json_is_null(json_object_get(part, "text")))
        return true;
    const json_t *text = key ? json_object_get(part, key) : part;
    if (!json_is_string(text) || (type && !reasons && !qd_field_is_among(type, text_types)))
        return qd_fail(err, QD_INVALID,
                       "A part of its content, of type \"%.40s\", holds no text. quantd runs only "
                       "text, so remove the part or the row.",
                       type ? type : "none");
    add_text(reasons ? &to->reasoning : &to->content, qd_view_string(text));
    return true;
}

/* A tool's result may be any JSON, which a model sees as text. */
static bool add_content(turn_parts *to, json_t *content, const char *role, qd_error *err) {
    bool is_data = strcmp(role, "tool") == 0
                       ? !qd_json_is(json_array_get(content, 0), "type", "text")
                       : !json_is_array(content) && !qd_json_string(content, "type");
    if (json_is_string(content)) {
        qd_text_add(&to->content, qd_view_string(content));
    } else if (is_data) {
        QD_AUTOFREE char *text = json_dumps(content, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
        qd_text_add(&to->content, qd_view_of(text));
    } else if (json_is_object(content)) {
        return add_part(to, content, err);
    }
    for (size_t i = 0; !is_data && i < json_array_size(content); i++)
        if (!add_part(to, json_array_get(content, i), err))
            return false;
    return true;
}

static json_t *string_of(const qd_text *text) {
    return json_stringn_nocheck(qd_text_view(text).bytes, text->size);
}

/* Tables give every turn all the members that any has, and templates test for their presence. */
static json_t *message_of(json_t *turn, const char *role, const turn_parts *parts) {
    json_t *message = json_pack("{s:s,s:o}", "role", role, "content", string_of(&parts->content));
    const char *role_key = qd_field_first(turn, role_keys), *key;
    const json_t *content = qd_field_get(turn, qd_field_first(turn, content_keys));
    json_t *value;
    json_object_foreach (turn, key, value)
        if (!json_is_null(value) && value != content && strcmp(key, role_key) != 0 &&
            !json_object_get(message, key) && !qd_field_is_among(key, call_keys))
            json_object_set(message, key, value);
    if (parts->reasoning.size)
        json_object_set_new(message, "reasoning_content", string_of(&parts->reasoning));
    if (json_array_size(parts->calls))
        json_object_set(message, "tool_calls", parts->calls);
    return message;
}

static bool add_turn(json_t *messages, json_t *turn, qd_error *err) {
    const char *role = usual_role(role_of(turn)) ? usual_role(role_of(turn)) : role_of(turn);
    json_t *content = qd_field_get(turn, qd_field_first(turn, content_keys));
    json_t *calls = qd_field_get(turn, qd_field_first(turn, call_keys));
    if (!role || !(qd_field_first_key(turn, content_keys) || calls ||
                   qd_field_first(turn, qd_reasoning_fields)))
        return qd_fail(err, QD_INVALID,
                       "It needs \"role\" and \"content\", or \"from\" and \"value\", as strings.");
    bool is_call = strcmp(role, "call") == 0;
    size_t before = json_array_size(messages);
    turn_parts parts = {.messages = messages, .calls = json_array()};
    bool ok = (!content || (is_call ? qd_tool_calls_add(parts.calls, content, err)
                                    : add_content(&parts, content, role, err))) &&
              (!calls || qd_tool_calls_add(parts.calls, calls, err));
    bool only_results = json_array_size(messages) > before && !parts.content.size &&
                        !parts.reasoning.size && !json_array_size(parts.calls);
    if (ok && !only_results)
        json_array_append_new(messages, message_of(turn, is_call ? "assistant" : role, &parts));
    free(parts.content.bytes);
    free(parts.reasoning.bytes);
    json_decref(parts.calls);
    return ok;
}

static bool add_pair(json_t *messages, const json_t *pair) {
    json_t *asked = json_array_get(pair, 0), *answered = json_array_get(pair, 1);
    if (json_array_size(pair) != 2 || !json_is_string(asked) || !json_is_string(answered))
        return false;
    json_array_append_new(messages, json_pack("{s:s,s:O}", "role", "user", "content", asked));
    json_array_append_new(messages,
                          json_pack("{s:s,s:O}", "role", "assistant", "content", answered));
    return true;
}

bool qd_conversation_add(json_t *messages, const json_t *turns, qd_error *err) {
    if (role_of(turns))
        return add_turn(messages, (json_t *)turns, err);
    if (!json_is_array(turns))
        return qd_fail(err, QD_INVALID,
                       "A conversation must be a JSON list of {\"role\", \"content\"}. For a "
                       "table's cell, write it with json.dumps.");
    for (size_t i = 0; i < json_array_size(turns); i++) {
        json_t *turn = json_array_get(turns, i);
        if (!add_pair(messages, turn) && !add_turn(messages, turn, err))
            return qd_fail_within(err, "Message %zu", i + 1);
    }
    return true;
}

bool qd_conversation_is_turns(const json_t *value) {
    return usual_role(role_of(json_is_array(value) ? json_array_get(value, 0) : value)) != NULL;
}

bool qd_conversation_has_text(const json_t *messages) {
    size_t i;
    const char *key;
    json_t *message, *value;
    json_array_foreach (messages, i, message) {
        if (qd_view_trim(qd_view_member(message, "content")).size ||
            json_object_get(message, "tool_calls") || qd_field_first(message, qd_reasoning_fields))
            return true;
        json_object_foreach (message, key, value)
            if (qd_field_is_prose(value))
                return true;
    }
    return false;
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
