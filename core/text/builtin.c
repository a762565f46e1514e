#include "core/text/builtin.h"

#include "core/base/memory.h"
#include "core/text/conversation_render.h"

enum { LONGEST_RENDERING = 1 << 16 }; /* bytes, many times what any real template makes of these */

typedef struct {
    const char *name;
    const unsigned char *bytes;
    size_t size;
} file;

static const file calibration_files[] = {
#include "core/text/builtin/calibration.inc"
    {0}};
static const file evaluation_files[] = {
#include "core/text/builtin/evaluation.inc"
    {0}};

static const file *files_of(qd_builtin_part part) {
    return part == QD_CALIBRATION_TEXT ? calibration_files : evaluation_files;
}

int32_t qd_builtin_kinds(qd_builtin_part part) {
    int32_t count = 0;
    while (files_of(part)[count].name)
        count++;
    return count;
}

typedef struct {
    qd_tokenizer *tokenizer;
    int32_t vocabulary;
    qd_chat *chat; /* NULL: conversations are plain text */
    bool takes_prompts;
    qd_text_kind *kind;
    size_t capacity; /* of its passages */
} reader;

static qd_tokens encode(const reader *in, qd_view text, bool starts_sequence) {
    qd_tokens tokens = {0};
    bool ok = qd_tokenizer_encode(in->tokenizer, text.bytes, text.size, starts_sequence, &tokens,
                                  &(qd_error){0});
    size_t count = 0;
    for (size_t i = 0; ok && i < tokens.count; i++)
        if (tokens.ids[i] < in->vocabulary)
            tokens.ids[count++] = tokens.ids[i];
    tokens.count = count;
    return tokens;
}

static void free_passage(qd_passage *passage) {
    for (int32_t i = 0; i < passage->prompt_count; i++)
        free(passage->prompts[i].ids);
    free(passage->prompts);
    free(passage->tokens.ids);
}

static void add_passage(reader *in, qd_passage passage) {
    qd_text_kind *kind = in->kind;
    if (passage.tokens.count < 2) {
        free_passage(&passage);
        return;
    }
    kind->passages =
        qd_grow(kind->passages, &in->capacity, (size_t)kind->count + 1, sizeof passage);
    kind->passages[kind->count++] = passage;
}

static void read_passages(reader *in, qd_view rest) {
    qd_view separator = QD_VIEW("\n%%\n");
    while (rest.size) {
        const char *end = qd_view_find(rest, separator);
        size_t size = end ? (size_t)(end - rest.bytes) : rest.size;
        qd_view text = qd_view_cut(rest, 0, size + (end != NULL)); /* with its last line's end */
        add_passage(in, (qd_passage){.tokens = encode(in, text, true)});
        rest = qd_view_after(qd_view_from(rest, size), separator);
    }
}

static void spell_json(qd_text *text, const json_t *value) {
    QD_AUTOFREE char *spelled = json_dumps(value, 0);
    qd_text_add(text, qd_view_of(spelled ? spelled : ""));
}

/* As a transcript, with a paragraph for each turn. */
static void spell(qd_text *text, qd_conversation conversation, bool generation_prompt) {
    if (conversation.tools) {
        qd_text_add(text, QD_VIEW("tools: "));
        spell_json(text, conversation.tools);
        qd_text_add(text, QD_VIEW("\n\n"));
    }
    for (size_t i = 0; i < json_array_size(conversation.messages); i++) {
        const json_t *turn = json_array_get(conversation.messages, i);
        qd_text_add(text, qd_view_member(turn, "role"));
        qd_text_add(text, QD_VIEW(": "));
        qd_text_add(text, qd_view_member(turn, "content"));
        spell_json(text, json_object_get(turn, "tool_calls"));
        qd_text_add(text, QD_VIEW("\n\n"));
    }
    qd_text_add(text, qd_view_of(generation_prompt ? "assistant:" : ""));
}

/* Gives no tokens if the template refuses, or passes over something: a turn that called a tool
 * would then be empty. */
static qd_tokens render(const reader *in, const qd_chat *chat, qd_conversation conversation,
                        bool generation_prompt) {
    qd_text text = {0};
    json_auto_t *left_out = json_array();
    if (chat)
        qd_conversation_render(chat, conversation, generation_prompt, &text, left_out,
                               &(qd_error){0});
    else
        spell(&text, conversation, generation_prompt);
    bool whole = !json_array_size(left_out) && text.size <= LONGEST_RENDERING;
    qd_tokens tokens = whole ? encode(in, qd_text_view(&text), !chat) : (qd_tokens){0};
    free(text.bytes);
    return tokens;
}

static void add_prompts(qd_passage *passage, const reader *in, const qd_chat *chat,
                        qd_conversation conversation) {
    const json_t *turns = conversation.messages;
    json_auto_t *before = conversation.messages = json_array();
    passage->prompts = QD_NEW(qd_tokens, json_array_size(turns));
    for (size_t i = 0; i < json_array_size(turns); i++) {
        json_t *turn = json_array_get(turns, i);
        qd_tokens prompt = qd_json_is(turn, "role", "assistant")
                               ? render(in, chat, conversation, true)
                               : (qd_tokens){0};
        if (prompt.count)
            passage->prompts[passage->prompt_count++] = prompt;
        else
            free(prompt.ids);
        json_array_append(before, turn);
    }
}

static void read_conversations(reader *in, qd_view json) {
    json_auto_t *all = json_loadb(json.bytes, json.size, 0, NULL);
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *one = json_array_get(all, i);
        qd_conversation conversation = {.messages = json_object_get(one, "messages"),
                                        .tools = json_object_get(one, "tools")};
        const qd_chat *chat = in->chat;
        qd_passage passage = {.tokens = render(in, chat, conversation, false)};
        if (chat && passage.tokens.count < 2) {
            free(passage.tokens.ids);
            chat = NULL;
            passage.tokens = render(in, chat, conversation, false);
        }
        if (in->takes_prompts)
            add_prompts(&passage, in, chat, conversation);
        add_passage(in, passage);
    }
}

qd_builtin qd_builtin_read(qd_builtin_part part, qd_tokenizer *tokenizer, int32_t vocabulary,
                           const char *model_folder) {
    qd_builtin text = {.kinds = QD_NEW(qd_text_kind, qd_builtin_kinds(part))};
    qd_chat *chat = qd_chat_open(model_folder, &(qd_error){0});
    for (const file *f = files_of(part); f->name; f++) {
        reader in = {.tokenizer = tokenizer,
                     .vocabulary = vocabulary,
                     .chat = chat,
                     .takes_prompts = part == QD_CALIBRATION_TEXT,
                     .kind = &text.kinds[text.count]};
        int stem = (int)strcspn(f->name, ".");
        qd_view content = {(const char *)f->bytes, f->size};
        (strcmp(f->name + stem, ".json") == 0 ? read_conversations : read_passages)(&in, content);
        if (in.kind->count)
            text.kinds[text.count++].name = qd_format("%.*s", stem, f->name);
    }
    qd_chat_free(chat);
    return text;
}

void qd_builtin_free(qd_builtin *text) {
    for (qd_text_kind *kind = text->kinds; kind < text->kinds + text->count; kind++) {
        for (int32_t i = 0; i < kind->count; i++)
            free_passage(&kind->passages[i]);
        free(kind->passages);
        free(kind->name);
    }
    free(text->kinds);
    *text = (qd_builtin){0};
}
