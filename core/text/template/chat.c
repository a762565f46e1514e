/* Finds a checkpoint's templates, and gives them the variables that transformers does. */
#include "core/text/template/chat.h"

#include "core/base/file.h"
#include "core/base/json_limits.h"
#include "core/base/memory.h"
#include "core/text/template/sources.h"
#include "core/text/template/syntax.h"
#include "core/text/tokenizer/spec.h"

enum { MAX_TEMPLATE_KIB = 256 };

typedef struct {
    json_t *source; /* NULL: there is no such template */
    qd_sandbox box; /* holds the tree */
    const qd_node *body;
    bool parsed;
    qd_error refusal;
} template;

struct qd_chat {
    template plain, tool_use;
    json_t *tokens; /* by name: a string, or false where only the tokenizer's class knows */
};

/* An absent file reads as an empty object. */
static json_t *load_json(const char *folder, const char *name, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/%s", folder, name);
    return qd_path_exists(path)
               ? qd_json_load_within(path, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL,
                                     QD_JSON_SETTINGS, err)
               : json_object();
}

#define NO_DEFAULT                                                                                 \
    "The checkpoint has no chat template, or none named \"default\". Add its "                     \
    "chat_template.jinja, "                                                                        \
    "or render the conversation yourself and send its text."

static bool find_sources(qd_chat *chat, const char *folder, const json_t *config, qd_error *err) {
    json_auto_t *sources = qd_chat_sources(folder, config, err);
    chat->plain.source = json_incref(json_object_get(sources, "default"));
    chat->tool_use.source = json_incref(json_object_get(sources, "tool_use"));
    return sources &&
           (chat->plain.source || chat->tool_use.source || qd_fail(err, QD_NOT_FOUND, NO_DEFAULT));
}

static void take_tokens(json_t *tokens, json_t *config, const char *suffix) {
    const char *name;
    json_t *token;
    json_object_foreach (config, name, token) {
        size_t size = strlen(name), end = strlen(suffix);
        if (size < end || strcmp(name + size - end, suffix) != 0)
            continue;
        if (qd_token_text(token))
            json_object_set_new(tokens, name, json_string(qd_token_text(token)));
        else
            json_object_del(tokens, name);
    }
}

static bool find_tokens(qd_chat *chat, const char *folder, json_t *config, qd_error *err) {
    bool has_no_defaults = qd_string_among(qd_view_member(config, "tokenizer_class"),
                                           "PreTrainedTokenizerFast TokenizersBackend") >= 0;
    chat->tokens = has_no_defaults ? json_object()
                                   : json_pack("{s:b,s:b,s:b,s:b}", "bos_token", false, "eos_token",
                                               false, "unk_token", false, "pad_token", false);
    take_tokens(chat->tokens, config, "_token");
    take_tokens(chat->tokens, json_object_get(config, "extra_special_tokens"), "");
    if (json_object_get(config, "added_tokens_decoder"))
        return true;
    json_auto_t *older = load_json(folder, "special_tokens_map.json", err);
    take_tokens(chat->tokens, older, "_token");
    return older != NULL;
}

static void parse_source(qd_sandbox *box, void *context) {
    template *t = context;
    t->body = qd_template_parse(
        box, (qd_view){json_string_value(t->source), json_string_length(t->source)});
}

static void parse(template *t) {
    if (!t->source)
        qd_error_set(&t->refusal, QD_NOT_FOUND, NO_DEFAULT);
    else if (json_string_length(t->source) > MAX_TEMPLATE_KIB << 10)
        qd_error_set(&t->refusal, QD_TOO_LARGE,
                     "The chat template is over the limit of %d KiB. Shorten it, or render the "
                     "conversation yourself and send its text.",
                     MAX_TEMPLATE_KIB);
    else
        t->parsed = qd_sandbox_run(&t->box, parse_source, t, &t->refusal);
}

static bool is_usable(const template *t, qd_error *err) {
    if (!t->parsed)
        *err = t->refusal;
    return t->parsed;
}

qd_chat *qd_chat_open(const char *folder, qd_error *err) {
    qd_chat *chat = QD_NEW(qd_chat, 1);
    json_auto_t *config = load_json(folder, "tokenizer_config.json", err);
    if (config && find_sources(chat, folder, config, err) &&
        find_tokens(chat, folder, config, err)) {
        parse(&chat->plain);
        parse(&chat->tool_use);
        if (chat->tool_use.parsed || is_usable(&chat->plain, err))
            return chat;
    }
    qd_chat_free(chat);
    return NULL;
}

void qd_chat_free(qd_chat *chat) {
    if (!chat)
        return;
    json_decref(chat->plain.source);
    json_decref(chat->tool_use.source);
    qd_sandbox_close(&chat->plain.box);
    qd_sandbox_close(&chat->tool_use.box);
    json_decref(chat->tokens);
    free(chat);
}

/* transformers copies a message's reasoning to the two names that templates read. */
static qd_value with_reasoning(qd_sandbox *box, qd_value message) {
    static const char *const names[] = {"reasoning_content", "thinking", "reasoning"};
    for (size_t i = 0; i < QD_COUNT(names); i++) {
        qd_value reasoning = qd_dict_get(box, message.items, qd_view_of(names[i]));
        if (!qd_value_is_given(reasoning))
            continue;
        qd_value copy =
            qd_value_pair(box, QD_VALUE_DICT, qd_value_string(QD_VIEW("thinking")), reasoning);
        for (size_t k = 0; k < message.items->count; k += 2)
            qd_dict_set(box, copy.items, message.items->at[k], message.items->at[k + 1]);
        qd_dict_set(box, copy.items, qd_value_string(QD_VIEW("reasoning_content")), reasoning);
        return copy;
    }
    return message;
}

typedef struct {
    const qd_node *body;
    json_t *tokens;
    const json_t *messages;
    json_t *variables;
    bool generation_prompt;
    qd_text *text;
} rendering;

static void define(qd_sandbox *box, qd_items *variables, const char *name, qd_value value) {
    qd_dict_set(box, variables, qd_value_string(qd_view_of(name)), value);
}

static void render(qd_sandbox *box, void *context) {
    const rendering *r = context;
    qd_value messages = qd_value_from_json(box, r->messages);
    for (size_t i = 0; i < messages.items->count; i++)
        messages.items->at[i] = with_reasoning(box, messages.items->at[i]);
    qd_items variables = {0};
    const char *name;
    json_t *token;
    json_object_foreach (r->tokens, name, token)
        define(box, &variables, name,
               json_is_string(token) ? qd_value_from_json(box, token)
                                     : (qd_value){QD_VALUE_ABSENT});
    define(box, &variables, "tools", QD_NONE);
    define(box, &variables, "documents", QD_NONE);
    json_t *value;
    json_object_foreach (r->variables, name, value)
        define(box, &variables, name, qd_value_from_json(box, value));
    define(box, &variables, "messages", messages);
    define(box, &variables, "add_generation_prompt", qd_value_bool(r->generation_prompt));
    qd_text_add(r->text, qd_template_render(box, r->body, &variables));
}

static bool is_list_of_objects(const json_t *list) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_object(json_array_get(list, i)))
            return false;
    return json_is_array(list);
}

bool qd_chat_render(const qd_chat *chat, const json_t *messages, const json_t *tools,
                    bool generation_prompt, qd_text *text, qd_error *err) {
    json_auto_t *variables = json_pack("{s:O*}", "tools", tools);
    return qd_chat_render_with(chat, messages, variables, generation_prompt, text, err);
}

bool qd_chat_render_with(const qd_chat *chat, const json_t *messages, json_t *variables,
                         bool generation_prompt, qd_text *text, qd_error *err) {
    const json_t *tools = json_object_get(variables, "tools");
    if (!json_array_size(messages) || !is_list_of_objects(messages))
        return qd_fail(err, QD_INVALID,
                       "A conversation must be a list of one or more messages, such as "
                       "[{\"role\": \"user\", \"content\": \"Hello\"}].");
    bool has_tools = tools && !json_is_null(tools);
    if (has_tools && !is_list_of_objects(tools))
        return qd_fail(err, QD_INVALID, "\"tools\" must be a list of function schemas.");
    const template *t = has_tools && chat->tool_use.source ? &chat->tool_use : &chat->plain;
    if (!is_usable(t, err))
        return false;
    rendering r = {.body = t->body,
                   .tokens = chat->tokens,
                   .messages = messages,
                   .variables = variables,
                   .generation_prompt = generation_prompt,
                   .text = text};
    qd_sandbox box = {0};
    bool ok = qd_sandbox_run(&box, render, &r, err);
    qd_sandbox_close(&box);
    return ok;
}
