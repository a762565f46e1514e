/* Templates trim, escape and move text, so searching their output for it proves little. Instead the
 * conversation is rendered once more with a numbered mark behind each piece of text. A piece whose
 * mark is missing was left out. */
#include "core/text/conversation_render.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/base/warning.h"
#include "core/text/formats/fields.h"
#include "core/text/tool_calls.h"

/* No change of case, escaping or trimming alters it. */
#define MARK "_90417365_"

typedef struct {
    size_t turn;      /* from 1; 0 for the tools */
    const char *name; /* the member that holds it */
    bool printed;
} piece;

typedef struct {
    piece *items;
    size_t count, capacity;
} pieces;

static bool render(const qd_chat *chat, qd_conversation conversation, bool generation_prompt,
                   qd_text *text, qd_error *err) {
    json_auto_t *variables = json_object();
    json_object_update(variables, conversation.variables);
    if (conversation.tools)
        json_object_set(variables, "tools", conversation.tools);
    return qd_chat_render_with(chat, conversation.messages, variables, generation_prompt, text,
                               err);
}

static void mark(pieces *all, json_t *string, size_t turn, const char *name) {
    if (!qd_view_trim(qd_view_string(string)).size)
        return;
    QD_AUTOFREE char *number = qd_format(MARK "%zu_", all->count);
    qd_text marked = {0};
    qd_text_add(&marked, qd_view_string(string));
    qd_text_add(&marked, qd_view_of(number));
    json_string_setn_nocheck(string, marked.bytes, marked.size);
    free(marked.bytes);
    all->items = qd_grow(all->items, &all->capacity, all->count + 1, sizeof(piece));
    all->items[all->count++] = (piece){.turn = turn, .name = name};
}

static void mark_functions(pieces *all, json_t *list, size_t turn, const char *name) {
    for (size_t i = 0; i < json_array_size(list); i++)
        mark(all, json_object_get(json_object_get(json_array_get(list, i), "function"), "name"),
             turn, name);
}

static void mark_turn(pieces *all, json_t *message, size_t turn) {
    const char *reasoning = qd_field_first(message, qd_reasoning_fields), *key;
    json_t *value;
    json_object_foreach (message, key, value) {
        bool is_text = qd_field_is_among(key, qd_reasoning_fields)
                           ? reasoning && strcmp(key, reasoning) == 0
                           : strcmp(key, "content") == 0 || qd_field_is_prose(value);
        if (is_text && strcmp(key, "role") != 0)
            mark(all, value, turn, key);
    }
    mark_functions(all, json_object_get(message, "tool_calls"), turn, "tool_calls");
}

static void find_marks(pieces *all, qd_text *text) {
    qd_text_add(text, (qd_view){"", 1}); /* for strtoull */
    qd_view rest = qd_text_view(text);
    for (const char *found; (found = qd_view_find(rest, QD_VIEW(MARK)));) {
        rest = qd_view_from(rest, (size_t)(found - rest.bytes) + strlen(MARK));
        size_t number = strtoull(rest.bytes, NULL, 10);
        if (number < all->count)
            all->items[number].printed = true;
    }
}

static bool check_turns(const pieces *all, const json_t *messages, qd_error *err) {
    bool printed = false;
    for (size_t i = 0; i < all->count; i++) {
        size_t turn = all->items[i].turn;
        printed |= all->items[i].printed;
        if (i + 1 < all->count && all->items[i + 1].turn == turn)
            continue;
        if (turn && !printed)
            return qd_fail(err, QD_INVALID,
                           "The chat template prints nothing of turn %zu, which has the role "
                           "\"%.40s\" and text in \"%.40s\". Move that text into the \"content\" "
                           "of a user's or an assistant's turn, or render the conversation "
                           "yourself and send its text.",
                           turn, qd_json_string(json_array_get(messages, turn - 1), "role"),
                           all->items[i].name);
        printed = false;
    }
    return true;
}

static void warn_of_pieces(const pieces *all, json_t *warnings) {
    for (size_t i = 0; i < all->count; i++)
        if (!all->items[i].printed)
            qd_warning_add(
                warnings,
                "The chat template leaves out the \"%.60s\" of some %s, so the model does "
                "not see that text, here or in use.",
                all->items[i].name, all->items[i].turn ? "turns" : "conversations");
}

static bool check(const qd_chat *chat, qd_conversation conversation, bool generation_prompt,
                  json_t *warnings, qd_error *err) {
    json_auto_t *messages = json_deep_copy(conversation.messages);
    json_auto_t *tools = json_deep_copy(conversation.tools);
    pieces all = {0};
    mark_functions(&all, tools, 0, "tools");
    for (size_t i = 0; i < json_array_size(messages); i++)
        mark_turn(&all, json_array_get(messages, i), i + 1);
    conversation.messages = messages;
    conversation.tools = tools;
    qd_text text = {0};
    bool ok = true;
    /* A template that refuses the marks has read the text, as one that knows its tools by name. */
    if (render(chat, conversation, generation_prompt, &text, &(qd_error){0})) {
        find_marks(&all, &text);
        ok = check_turns(&all, messages, err);
        warn_of_pieces(&all, ok ? warnings : NULL);
    }
    free(text.bytes);
    free(all.items);
    return ok;
}

static bool render_checked(const qd_chat *chat, qd_conversation conversation,
                           bool generation_prompt, qd_text *text, json_t *warnings, qd_error *err) {
    size_t start = text->size;
    if (render(chat, conversation, generation_prompt, text, err) &&
        check(chat, conversation, generation_prompt, warnings, err))
        return true;
    text->size = start;
    return false;
}

bool qd_conversation_render(const qd_chat *chat, qd_conversation conversation,
                            bool generation_prompt, qd_text *text, json_t *warnings,
                            qd_error *err) {
    if (render_checked(chat, conversation, generation_prompt, text, warnings, err))
        return true;
    json_auto_t *respelled = qd_tool_calls_as_text(conversation.messages);
    conversation.messages = respelled;
    return respelled &&
           render_checked(chat, conversation, generation_prompt, text, warnings, &(qd_error){0});
}
