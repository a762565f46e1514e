/* A row is read in the fullest form that its fields allow: ids, else a conversation, else text.
 * Fields are struck off `unread` as they are taken. The user is told of those that remain, unless
 * their text is in the row anyway. */
#include "core/text/row.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/text/formats/fields.h"
#include "core/text/row_ids.h"
#include "core/text/tool_calls.h"

typedef struct {
    qd_corpus_row *row;
    json_t *fields;
    qd_error *err;
} reader;

static bool is(const char *key, const char *name) {
    return key && strcmp(key, name) == 0;
}

static json_t *peek(const reader *in, const char *key) {
    return qd_field_get(in->fields, key);
}

static json_t *take(const reader *in, const char *key) {
    if (key)
        json_object_del(in->row->unread, key);
    return peek(in, key);
}

/* Adds a string, a number, or a list of strings as lines. Gives false for any other value. */
static bool spell(qd_text *text, const json_t *value) {
    if (json_is_number(value)) {
        QD_AUTOFREE char *digits = qd_format("%.15g", json_number_value(value));
        qd_text_add(text, qd_view_of(digits));
        return true;
    }
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!json_is_string(json_array_get(value, i)))
            return false;
    for (size_t i = 0; i < json_array_size(value); i++) {
        qd_text_add(text, qd_view_of(i ? "\n" : ""));
        qd_text_add(text, qd_view_string(json_array_get(value, i)));
    }
    qd_text_add(text, qd_view_string(value));
    return !value || json_is_string(value) || json_is_array(value);
}

/* The same, behind `separator` if there is text already. Adds nothing where it gives false. */
static bool spell_after(qd_text *text, const char *separator, const json_t *value) {
    size_t size = text->size;
    qd_text_add(text, qd_view_of(size && value ? separator : ""));
    bool ok = spell(text, value);
    text->size = ok ? text->size : size;
    return ok;
}

static bool fail_type(const reader *in, const char *key, const char *wanted) {
    return qd_fail(in->err, QD_INVALID,
                   "\"%.60s\" must be %s. If the text is in another field, name that with ?field=.",
                   key, wanted);
}

static bool add_string(const reader *in, qd_text *text, const char *key) {
    const json_t *value = peek(in, key);
    qd_text_add(text, qd_view_string(value));
    return !value || json_is_string(value) || fail_type(in, key, "a string");
}

/* A worked solution ends in "#### 42". */
static bool read_answer(const reader *in) {
    qd_text *answer = &in->row->answer;
    const json_t *value = peek(in, "answer");
    if (json_is_array(json_object_get(in->fields, "answer")) || !spell(answer, value))
        return fail_type(in, "answer", "a string or a number");
    qd_view last = qd_text_view(answer);
    for (size_t at = last.size; at-- > 0;)
        if (qd_view_starts(qd_view_from(last, at), QD_VIEW("####"))) {
            last = qd_view_from(last, at + strlen("####"));
            break;
        }
    last = qd_view_trim(last);
    if (last.size)
        memmove(answer->bytes, last.bytes, last.size);
    answer->size = last.size;
    return true;
}

/* A table's cell holds turns as JSON text. Puts them in the field's place. */
static bool open_cell(const reader *in, const char *key) {
    static const char *const reprs[] = {"[{'role': ", "[{'content': ", "[{'from': "};
    qd_view cell = qd_view_trim(qd_view_string(peek(in, key)));
    for (size_t i = 0; i < QD_COUNT(reprs); i++)
        if (qd_view_starts(cell, qd_view_of(reprs[i])))
            return qd_fail(in->err, QD_INVALID,
                           "\"%.60s\" holds a conversation as Python prints it. Write it with "
                           "json.dumps, or send JSONL.",
                           key);
    if (!qd_view_starts(cell, QD_VIEW("[")) && !qd_view_starts(cell, QD_VIEW("{")))
        return true;
    json_auto_t *value = qd_field_parse(cell, NULL);
    bool only_turns = qd_field_is_among(key, qd_chat_fields) || is(key, "history");
    if (only_turns ? json_is_array(value) : qd_conversation_is_turns(value)) {
        json_object_set(in->fields, key, value);
        json_object_set(in->row->unread, key, value);
    }
    return true;
}

static bool holds_turns(const reader *in, const char *key) {
    const json_t *value = peek(in, key);
    return json_is_object(json_array_get(value, 0)) || qd_conversation_is_turns(value);
}

static bool has_history(const reader *in) {
    return holds_turns(in, "history") || json_is_array(json_array_get(peek(in, "history"), 0));
}

static const char *system_field(const reader *in) {
    const char *key = qd_field_first(in->fields, qd_system_fields);
    return qd_view_trim(qd_view_string(peek(in, key))).size ? key : NULL;
}

static json_t *turn_of(const char *role, const qd_text *content) {
    return json_pack("{s:s,s:s%}", "role", role, "content", qd_text_view(content).bytes,
                     content->size);
}

/* Whether `turns` are the whole conversation, so that what came before is in them again. */
static bool starts_over(const json_t *turns, const json_t *before, bool before_is_text) {
    if (before_is_text)
        return qd_json_is(json_array_get(turns, 0), "role", "user") ||
               qd_json_is(json_array_get(turns, 0), "role", "system");
    for (size_t i = 0; i < json_array_size(before); i++)
        if (!json_equal(json_array_get(before, i), json_array_get(turns, i)))
            return false;
    return true;
}

/* A reply that is neither turns nor text stays unread. */
static bool add_reply_turns(const reader *in, json_t *turns, const char *reply) {
    if (holds_turns(in, reply))
        return qd_conversation_add(turns, take(in, reply), in->err);
    qd_text content = {0};
    if (peek(in, reply) && spell(&content, peek(in, reply))) {
        take(in, reply);
        json_t *turn = turn_of("assistant", &content);
        const char *reasoning = qd_field_first(in->fields, qd_reasoning_fields);
        if (json_is_string(peek(in, reasoning)))
            json_object_set(turn, "reasoning_content", take(in, reasoning));
        json_array_append_new(turns, turn);
    }
    free(content.bytes);
    return true;
}

/* Puts the row's history and system prompt in front of `turns`, and takes its tools. */
static bool finish_chat(const reader *in, json_t *turns) {
    qd_conversation *chat = &in->row->conversation;
    chat->messages = json_array();
    if (has_history(in) && !qd_conversation_add(chat->messages, take(in, "history"), in->err))
        return qd_fail_within(in->err, "\"history\"");
    if (starts_over(turns, chat->messages, false))
        json_array_clear(chat->messages);
    json_array_extend(chat->messages, turns);
    if (system_field(in) && !qd_json_is(json_array_get(chat->messages, 0), "role", "system"))
        json_array_insert_new(
            chat->messages, 0,
            json_pack("{s:s,s:O}", "role", "system", "content", take(in, system_field(in))));
    json_t *variables = take(in, "chat_template_kwargs");
    chat->variables = qd_field_decode(variables);
    if (variables && !json_is_object(chat->variables))
        return qd_fail(in->err, QD_INVALID, "\"chat_template_kwargs\" must be a JSON object.");
    json_auto_t *tools = json_array();
    json_t *given = take(in, qd_field_first(in->fields, qd_tool_fields));
    if (given && !qd_tools_add(tools, given, in->err))
        return false;
    chat->tools = json_array_size(tools) ? json_incref(tools) : NULL;
    return true;
}

/* `opening` is the field with the first turns, or NULL for the row's prompt. */
static bool read_chat(const reader *in, const char *opening, const char *reply) {
    json_auto_t *turns = json_array(), *replies = json_array();
    if (opening && !qd_conversation_add(turns, take(in, opening), in->err))
        return false;
    if (!opening && in->row->prompt.size)
        json_array_append_new(turns, turn_of("user", &in->row->prompt));
    if (!add_reply_turns(in, replies, reply))
        return false;
    if (starts_over(replies, turns, !opening))
        json_array_clear(turns);
    json_array_extend(turns, replies);
    return finish_chat(in, turns);
}

/* Whether the reply goes on where the prompt stops, as TRL has it, and not on a new line. */
static bool continues(const reader *in, const char *reply) {
    return is(reply, "completion") ? peek(in, "prompt") || peek(in, "question")
                                   : is(reply, "chosen") && peek(in, "prompt");
}

static bool holds(const json_t *whole, const json_t *part) {
    return json_is_string(part) &&
           qd_view_find(qd_view_string(whole), qd_view_trim(qd_view_string(part)));
}

/* Joins the fields that make a prompt, but for those that `prompt` already holds. */
static bool read_prompt(const reader *in, const char *reply, bool text_is_passage) {
    static const char *const order[] = {"instruction", "prompt", "text",
                                        "context",     "input",  "question"};
    const json_t *prompt = peek(in, "prompt");
    for (size_t i = 0; i < QD_COUNT(order); i++) {
        const char *key = order[i];
        json_t *value = peek(in, key);
        if (!value || (is(key, "text") && !text_is_passage) ||
            (prompt && value != prompt && (continues(in, reply) || holds(prompt, value))))
            continue;
        if (is(qd_field_first(in->fields, qd_prompt_fields), key) && !json_is_string(value))
            return fail_type(in, key, "a string");
        spell_after(&in->row->prompt, "\n\n", value);
        if (!qd_field_is_among(key, qd_prompt_fields) && !in->row->passage)
            in->row->passage = json_incref(value);
    }
    return true;
}

static bool add_reply(const reader *in, const char *separator, const char *reply) {
    return spell_after(&in->row->text, separator, take(in, reply)) ||
           fail_type(in, reply, "a string or a number");
}

/* Preference rows without a prompt have it as the start that both texts share. */
static void find_shared_prompt(const reader *in) {
    qd_view chosen = qd_text_view(&in->row->text), rejected = qd_view_string(peek(in, "rejected"));
    size_t end = 0;
    for (size_t i = 0; i < chosen.size && i < rejected.size && chosen.bytes[i] == rejected.bytes[i];
         i++)
        if (chosen.bytes[i] == ' ' || chosen.bytes[i] == '\n')
            end = i;
    qd_text_add(&in->row->prompt, qd_view_cut(chosen, 0, end));
}

static bool read_exchange(const reader *in, const char *reply, bool text_is_passage) {
    qd_corpus_row *row = in->row;
    if (!read_prompt(in, reply, text_is_passage))
        return false;
    if (!row->prompt.size && (holds_turns(in, "context") || holds_turns(in, "input")))
        return read_chat(in, holds_turns(in, "context") ? "context" : "input", reply);
    if (holds_turns(in, reply))
        return read_chat(in, NULL, reply);
    if ((system_field(in) || has_history(in)) && row->prompt.size && !read_chat(in, NULL, reply))
        return false;
    bool repeats = is(reply, "chosen") &&
                   qd_view_starts(qd_view_string(peek(in, reply)), qd_text_view(&row->prompt));
    if (!repeats)
        qd_text_add(&row->text, qd_text_view(&row->prompt));
    const char *reasoning = qd_field_first(in->fields, qd_reasoning_fields);
    if (!repeats && !continues(in, reply) && json_is_string(peek(in, reasoning)))
        spell_after(&row->text, "\n", take(in, reasoning));
    if (!add_reply(in, continues(in, reply) ? "" : "\n", reply))
        return false;
    if (is(reply, "chosen") && !row->prompt.size)
        find_shared_prompt(in);
    return true;
}

/* Where `text` is the whole exchange written out, its prompt is what comes before the reply. */
static bool read_text(const reader *in, const char *reply) {
    qd_corpus_row *row = in->row;
    const char *asked = qd_field_first(in->fields, qd_prompt_fields);
    if (!add_string(in, &row->text, "text"))
        return false;
    take(in, "text");
    if (!is(asked, "instruction"))
        return add_string(in, &row->prompt, asked);
    qd_view text = qd_text_view(&row->text), said = qd_view_trim(qd_view_string(peek(in, reply)));
    size_t end = 0, from = 0;
    for (const char *found; said.size && (found = qd_view_find(qd_view_from(text, from), said));) {
        end = (size_t)(found - text.bytes);
        from = end + said.size;
    }
    qd_text_add(&row->prompt, qd_view_cut(text, 0, end));
    return true;
}

static bool fail_fields(const reader *in, const char *wanted) {
    QD_AUTOFREE char *names = NULL;
    for (void *at = json_object_iter(in->fields); at && (!names || strlen(names) < 200);
         at = json_object_iter_next(in->fields, at)) {
        QD_AUTOFREE char *name = qd_format("\"%.60s\"", json_object_iter_key(at));
        qd_list_add(&names, name);
    }
    return qd_fail(in->err, QD_INVALID,
                   "The row has no \"%.60s\", only %s. Name the field that holds the text with "
                   "?field=NAME or ?field=PROMPT,REPLY, or if one holds all the rows, take it out "
                   "with `jq .NAME`.",
                   wanted, names);
}

/* A "chosen" that is a number or a flag only points at the better reply. */
static const char *reply_field(const reader *in) {
    for (const char *const *name = qd_reply_fields; *name; name++) {
        const json_t *value = peek(in, *name);
        if (value && !(is(*name, "chosen") && (json_is_number(value) || json_is_boolean(value))))
            return *name;
    }
    return NULL;
}

static bool ends_answered(const json_t *turns) {
    json_auto_t *last = json_array();
    qd_conversation_add(last, json_array_get(turns, json_array_size(turns) - 1), &(qd_error){0});
    return qd_json_is(json_array_get(last, 0), "role", "assistant");
}

static bool read_usual(const reader *in) {
    if (peek(in, "input_ids")) {
        json_object_clear(in->row->unread); /* the ids stand for whatever text is beside them */
        return qd_row_read_ids(&in->row->ids, &in->row->prompt_ids, in->fields, "input_ids",
                               in->err);
    }
    const char *chat = qd_field_first(in->fields, qd_chat_fields), *reply = reply_field(in);
    const char *asked = qd_field_first(in->fields, qd_prompt_fields);
    if (!open_cell(in, chat) || !open_cell(in, "prompt") || !open_cell(in, reply) ||
        !open_cell(in, "history"))
        return false;
    bool is_result = is(reply, "answer") && !qd_field_is_prose(peek(in, reply));
    const char *spoken = is_result ? NULL : reply; /* a bare "42" is for scoring, and is no turn */
    const json_t *text = peek(in, "text");
    if (json_is_array(peek(in, "prompt")) && (spoken || !holds_turns(in, chat)))
        return read_chat(in, "prompt", spoken);
    if (holds_turns(in, chat) || (peek(in, chat) && !text && !asked)) {
        qd_text_add(&in->row->text, qd_view_string(text));
        return read_chat(in, chat, ends_answered(peek(in, chat)) ? NULL : spoken);
    }
    bool text_is_passage =
        text && reply && asked && !is(asked, "prompt") && !holds(text, peek(in, asked));
    if (text && !text_is_passage && !continues(in, reply) && !holds_turns(in, reply))
        return read_text(in, reply);
    if (qd_field_first_key(in->fields, qd_prompt_fields) || is(reply, "chosen"))
        return read_exchange(in, reply, text_is_passage);
    if (holds_turns(in, reply))
        return read_chat(in, NULL, reply);
    const char *key;
    json_t *value;
    json_object_foreach (in->fields, key, value)
        if (!peek(in, key) && qd_field_is_read(qd_view_of(key), NULL))
            return true; /* a missing value, which leaves the row empty */
    return !json_object_size(in->fields) || fail_fields(in, "text");
}

/* In a table, only its name tells a list of ids from text. */
static bool holds_ids(const reader *in, const char *key) {
    qd_view name = qd_view_of(key);
    return json_is_array(peek(in, key)) || is(key, "input_ids") ||
           ((qd_view_ends(name, QD_VIEW("ids")) || qd_view_ends(name, QD_VIEW("tokens"))) &&
            qd_view_starts(qd_view_string(peek(in, key)), QD_VIEW("[")));
}

static bool read_field(const reader *in, const char *field) {
    QD_AUTOFREE char *second = NULL;
    QD_AUTOFREE char *key = qd_field_split(field, &second);
    const char *reply = *second ? second : NULL;
    qd_corpus_row *row = in->row;
    if (!json_object_size(in->fields))
        return true;
    if (!json_object_get(in->fields, key) || (reply && !json_object_get(in->fields, reply)))
        return fail_fields(in, json_object_get(in->fields, key) ? reply : key);
    if (!open_cell(in, key) || !open_cell(in, reply) || !open_cell(in, "history"))
        return false;
    if (peek(in, key) && (qd_field_is_among(key, qd_chat_fields) || holds_turns(in, key)))
        return read_chat(in, key, reply);
    if (peek(in, key) && holds_ids(in, key))
        return reply ? fail_type(in, key, "text or turns, to go with a reply")
                     : qd_row_read_ids(&row->ids, &row->prompt_ids, in->fields, key, in->err);
    if ((reply || qd_field_is_among(key, qd_prompt_fields)) && !add_string(in, &row->prompt, key))
        return false;
    if (holds_turns(in, reply))
        return read_chat(in, NULL, reply);
    return add_string(in, &row->text, key) && add_reply(in, "\n", reply);
}

/* The row as an object, under the names that it is read by. */
static json_t *object_of(json_t *value) {
    if (json_is_string(value))
        return json_pack("{s:O}", "text", value);
    if (json_is_array(value))
        return json_pack(
            "{s:O}", json_is_object(json_array_get(value, 0)) ? "messages" : "input_ids", value);
    if (!json_is_object(value))
        return NULL;
    qd_fields_fold(value);
    return json_incref(value);
}

static void clear(qd_corpus_row *row) {
    json_decref(row->conversation.messages);
    json_decref(row->conversation.tools);
    json_decref(row->conversation.variables);
    json_decref(row->passage);
    json_decref(row->choices);
    json_decref(row->unread);
    *row = (qd_corpus_row){
        .text = row->text, .prompt = row->prompt, .answer = row->answer, .ids = row->ids};
    row->text.size = row->prompt.size = row->answer.size = row->ids.count = 0;
}

void qd_row_read_text(qd_corpus_row *row, qd_view line) {
    clear(row);
    qd_text_add(&row->text, line);
}

bool qd_row_read_json(qd_corpus_row *row, qd_view json, const char *field, qd_error *err) {
    clear(row);
    json_error_t problem;
    json_auto_t *value = qd_field_parse(json, &problem);
    json_auto_t *object = object_of(value);
    if (!object)
        return qd_fail(err, QD_INVALID,
                       "It is not a JSON object (%s). JSONL has one whole object on each line; "
                       "`jq -c` writes that.",
                       value ? "it is another kind of value" : problem.text);
    reader in = {.row = row, .fields = object, .err = err};
    if (field) {
        read_answer(&in); /* naming a field is the way past an "answer" that is of no use */
        return read_field(&in, field);
    }
    row->unread = json_copy(object);
    if (!read_answer(&in) || !read_usual(&in))
        return false;
    qd_row_read_choices(row, object);
    return true;
}

bool qd_row_is_empty(const qd_corpus_row *row) {
    return !row->ids.count && !qd_conversation_has_text(row->conversation.messages) &&
           !qd_view_trim_end(qd_text_view(&row->text)).size;
}

void qd_row_free(qd_corpus_row *row) {
    clear(row);
    free(row->text.bytes);
    free(row->prompt.bytes);
    free(row->answer.bytes);
    free(row->ids.ids);
}
