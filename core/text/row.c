/* Stored corpora must keep their tokens. So "input_ids", "text", "prompt" and "question", spelled
 * exactly so, outrank every other name. */
#include "core/text/row.h"

#include <ctype.h>

#include "core/base/hash.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/text/conversation.h"
#include "core/text/tokenizer_files.h"

static const char *const text_names[] = {"text", "prompt", "question", NULL};
static const char *const chat_names[] = {"messages", "conversations", "conversation", NULL};
static const char *const chat_extras[] = {"system", "tools", NULL};
static const char *const other_names[] = {"input_ids", "instruction", NULL};
static const char *const input_names[] = {"input", "context", NULL};
static const char *const output_names[] = {"output", "response", "completion", "answer", NULL};

char *qd_row_fold_name(qd_view name) {
    name = qd_view_trim_start(qd_view_trim_end(name));
    char *folded = qd_format("%.*s", (int)name.size, name.bytes);
    for (char *at = folded; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return folded;
}

/* A field's first name. *second is empty unless it is a pair. The caller frees both. */
static char *split_field(const char *field, char **second) {
    size_t size = strcspn(field, ",");
    *second = qd_row_fold_name(qd_view_after(qd_view_of(field + size), QD_VIEW(",")));
    return qd_row_fold_name((qd_view){field, size});
}

static bool is_among(const char *name, const char *const *names) {
    while (*names && strcmp(name, *names) != 0)
        names++;
    return *names != NULL;
}

bool qd_row_reads(qd_view name, const char *field) {
    QD_AUTOFREE char *folded = qd_row_fold_name(name);
    if (!field)
        return is_among(folded, text_names) || is_among(folded, chat_names) ||
               is_among(folded, other_names);
    QD_AUTOFREE char *second = NULL;
    QD_AUTOFREE char *first = split_field(field, &second);
    return *folded && (strcmp(folded, first) == 0 || strcmp(folded, second) == 0);
}

bool qd_row_uses(qd_view name, const char *field) {
    QD_AUTOFREE char *folded = qd_row_fold_name(name);
    return qd_row_reads(name, field) || is_among(folded, input_names) ||
           is_among(folded, output_names) || is_among(folded, chat_extras);
}

/* Data sets with mixed rows write null for the fields that a row lacks. */
static json_t *member(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

/* The first of `names` that has a value, or NULL. */
static const char *first_member(const json_t *object, const char *const *names) {
    while (*names && !member(object, *names))
        names++;
    return *names;
}

static bool has_key(const json_t *object, const char *const *names) {
    while (*names && !json_object_get(object, *names))
        names++;
    return *names != NULL;
}

static bool add_string(qd_text *text, const json_t *object, const char *key, qd_error *err) {
    const json_t *value = member(object, key);
    if (value && !json_is_string(value))
        return qd_fail(err, QD_INVALID, "\"%s\" must be a string.", key);
    qd_text_add(text, qd_view_member(object, key));
    return true;
}

/* A table's cell holds a list as JSON text. */
static json_t *list_of(json_t *value) {
    return json_is_string(value) ? json_loads(json_string_value(value), JSON_ALLOW_NUL, NULL)
                                 : json_incref(value);
}

static bool read_ids(qd_tokens *ids, json_t *value, qd_error *err) {
    json_auto_t *list = list_of(value);
    bool ok = json_is_array(list);
    for (size_t i = 0; ok && i < json_array_size(list); i++) {
        int32_t id = qd_token_id(json_array_get(list, i));
        qd_tokens_add(ids, &id, 1);
        ok = id >= 0;
    }
    return ok ||
           qd_fail(
               err, QD_INVALID,
               "\"input_ids\" must be one flat list of whole numbers from 0, such as [5, 0, 9].");
}

static bool add_scalar(qd_text *text, const json_t *object, const char *key, qd_error *err) {
    const json_t *value = member(object, key);
    if (json_is_number(value)) {
        QD_AUTOFREE char *digits = qd_format("%.15g", json_number_value(value));
        qd_text_add(text, qd_view_of(digits));
        return true;
    }
    return add_string(text, object, key, err) ||
           qd_fail(err, QD_INVALID, "\"%s\" must be a string or a number.", key);
}

/* A worked solution ends in "#### 42". */
static void keep_final_answer(qd_text *answer) {
    qd_view last = qd_view_trim_end(qd_text_view(answer));
    for (size_t at = last.size; at-- > 0;)
        if (qd_view_starts(qd_view_from(last, at), QD_VIEW("####"))) {
            last = qd_view_from(last, at + strlen("####"));
            break;
        }
    last = qd_view_trim_start(last);
    if (last.size)
        memmove(answer->bytes, last.bytes, last.size);
    answer->size = last.size;
}

static bool add_turns(qd_row *row, json_t *value, qd_error *err) {
    json_auto_t *turns = list_of(value);
    return qd_conversation_add(row->messages, turns, err);
}

static bool read_chat(qd_row *row, const json_t *object, const char *key, const char *reply,
                      qd_error *err) {
    row->messages = json_array();
    row->tools = list_of(member(object, "tools"));
    if (!json_array_size(row->tools)) {
        json_decref(row->tools);
        row->tools = NULL;
    }
    if (!add_turns(row, member(object, key), err) ||
        (reply && member(object, reply) && !add_turns(row, member(object, reply), err)))
        return false;
    const json_t *first = json_array_get(row->messages, 0);
    if (first && qd_view_member(object, "system").size && !qd_json_is(first, "role", "system"))
        json_array_insert_new(
            row->messages, 0,
            json_pack("{s:s,s:O}", "role", "system", "content", member(object, "system")));
    return true;
}

/* The text is the prompt, and then the reply on a line of its own. */
static bool add_reply(qd_row *row, const json_t *object, const char *key, qd_error *err) {
    qd_text_add(&row->text, qd_text_view(&row->prompt));
    const json_t *reply = key ? member(object, key) : NULL;
    if (!reply || (json_is_string(reply) && !json_string_length(reply)))
        return true;
    qd_text_add(&row->text, QD_VIEW("\n"));
    return add_scalar(&row->text, object, key, err);
}

static bool read_instruction(qd_row *row, const json_t *object, qd_error *err) {
    const char *input = first_member(object, input_names);
    if (!add_string(&row->prompt, object, "instruction", err))
        return false;
    if (input && row->prompt.size && qd_view_member(object, input).size)
        qd_text_add(&row->prompt, QD_VIEW("\n\n"));
    return (!input || add_string(&row->prompt, object, input, err)) &&
           add_reply(row, object, first_member(object, output_names), err);
}

static bool fail_fields(json_t *object, const char *wanted, qd_error *err) {
    QD_AUTOFREE char *names = NULL;
    for (void *at = json_object_iter(object); at && (!names || strlen(names) < 200);
         at = json_object_iter_next(object, at)) {
        QD_AUTOFREE char *name = qd_format("\"%.60s\"", json_object_iter_key(at));
        qd_list_add(&names, name);
    }
    return qd_fail(err, QD_INVALID,
                   "The row has no \"%.60s\", only %s. Name the field that holds the text with "
                   "?field=, or if one holds all the rows, take it out with `jq .NAME`.",
                   wanted, names);
}

static bool read_promptless(qd_row *row, json_t *object, qd_error *err) {
    const char *chat = first_member(object, chat_names);
    if (chat && !(has_key(object, text_names) && strcmp(chat, "conversation") == 0))
        return read_chat(row, object, chat, NULL, err);
    if (!json_object_size(object) || has_key(object, text_names))
        return true; /* a missing value, which leaves the row empty */
    if (json_object_get(object, "instruction"))
        return read_instruction(row, object, err);
    return has_key(object, chat_names) || has_key(object, other_names) ||
           fail_fields(object, "text", err);
}

static const char *fuller_field(const json_t *object, bool asks) {
    const char *chat = first_member(object, chat_names);
    if (chat || !json_object_get(object, "response"))
        return chat;
    return asks ? "question,response" : "prompt,response";
}

static bool read_usual(qd_row *row, json_t *object, qd_error *err) {
    if (member(object, "input_ids"))
        return read_ids(&row->ids, member(object, "input_ids"), err);
    if (json_is_array(member(object, "prompt")))
        return read_chat(row, object, "prompt", "completion", err);
    bool asks = !member(object, "prompt") && member(object, "question");
    bool prompts = asks || member(object, "prompt");
    if (!add_string(&row->prompt, object, asks ? "question" : "prompt", err))
        return false;
    if (member(object, "text") && !(prompts && member(object, "completion")))
        return add_string(&row->text, object, "text", err);
    if (!prompts)
        return read_promptless(row, object, err);
    if (!member(object, "completion") && !(asks && row->answer.size))
        row->fuller_field = fuller_field(object, asks);
    if (asks && !member(object, "completion"))
        return add_reply(row, object, "answer", err);
    qd_text_add(&row->text, qd_text_view(&row->prompt));
    return add_string(&row->text, object, "completion", err);
}

static bool read_field(qd_row *row, json_t *object, const char *field, qd_error *err) {
    QD_AUTOFREE char *reply = NULL;
    QD_AUTOFREE char *key = split_field(field, &reply);
    if (!json_object_size(object))
        return true;
    if (!json_object_get(object, key))
        return fail_fields(object, key, err);
    if (*reply && !json_object_get(object, reply))
        return fail_fields(object, reply, err);
    json_t *value = member(object, key);
    if (value && (is_among(key, chat_names) || json_is_object(json_array_get(value, 0))))
        return read_chat(row, object, key, *reply ? reply : NULL, err);
    if (json_is_array(value) || (value && strcmp(key, "input_ids") == 0))
        return read_ids(&row->ids, value, err);
    if (!*reply)
        return add_string(&row->text, object, key, err);
    return add_string(&row->prompt, object, key, err) && add_reply(row, object, reply, err);
}

/* The row as an object, under the names that it is read by. */
static json_t *object_of(json_t *value, const char *field) {
    if (json_is_string(value))
        return json_pack("{s:O}", "text", value);
    if (json_is_array(value))
        return json_pack(
            "{s:O}", json_is_object(json_array_get(value, 0)) ? "messages" : "input_ids", value);
    if (!json_is_object(value))
        return NULL;
    if (!field && (has_key(value, text_names) || member(value, "input_ids")))
        return json_incref(value);
    json_t *folded = json_object(), *item;
    const char *key;
    json_object_foreach (value, key, item) {
        QD_AUTOFREE char *name = qd_row_fold_name(qd_view_of(key));
        if (!json_object_get(folded, name) || strcmp(name, key) == 0)
            json_object_set(folded, name, item);
    }
    return folded;
}

static void clear(qd_row *row) {
    row->text.size = row->prompt.size = row->answer.size = row->ids.count = 0;
    json_decref(row->messages);
    json_decref(row->tools);
    row->messages = row->tools = NULL;
    row->fuller_field = NULL;
}

void qd_row_read_text(qd_row *row, qd_view line) {
    clear(row);
    qd_text_add(&row->text, line);
}

bool qd_row_read_json(qd_row *row, qd_view json, const char *field, qd_error *err) {
    clear(row);
    const size_t flags = JSON_ALLOW_NUL | JSON_DECODE_ANY;
    json_error_t problem;
    json_auto_t *value = json_loadb(json.bytes, json.size, flags, &problem);
    if (!value) /* Templates print 1 and 1.0 differently, so this is only for huge integers. */
        value = json_loadb(json.bytes, json.size, flags | JSON_DECODE_INT_AS_REAL, &problem);
    json_auto_t *object = object_of(value, field);
    if (!object)
        return qd_fail(err, QD_INVALID,
                       "It is not a JSON object (%s). JSONL has one whole object on each line; "
                       "`jq -c` writes that.",
                       value ? "it is another kind of value" : problem.text);
    /* A named field is the way past an "answer" that is of no use. */
    if (!(add_scalar(&row->answer, object, "answer", err) || field) ||
        !(field ? read_field(row, object, field, err) : read_usual(row, object, err)))
        return false;
    keep_final_answer(&row->answer);
    return true;
}

bool qd_row_is_empty(const qd_row *row) {
    return !row->ids.count && !json_array_size(row->messages) &&
           !qd_view_trim_end(qd_text_view(&row->text)).size;
}

uint64_t qd_row_hash(const qd_row *row) {
    qd_text spoken = {0};
    qd_conversation_spell(row->messages, &spoken);
    qd_view content = qd_text_view(row->messages ? &spoken : &row->text);
    qd_digest digest = row->ids.count ? qd_hash(row->ids.ids, row->ids.count * sizeof(int32_t))
                                      : qd_hash(content.bytes, content.size);
    free(spoken.bytes);
    digest.hex[16] = '\0';
    return strtoull(digest.hex, NULL, 16);
}

void qd_row_free(qd_row *row) {
    clear(row);
    free(row->text.bytes);
    free(row->prompt.bytes);
    free(row->answer.bytes);
    free(row->ids.ids);
}
