#include "core/worker/run_generate.h"

#include "core/base/memory.h"
#include "core/model/complete.h"
#include "core/plan/settings.h"
#include "core/text/conversation_render.h"
#include "core/worker/events.h"
#include "core/worker/models.h"
#include "core/worker/progress.h"

static bool encode_prompts(qd_worker *w, qd_sequences *prompts, const qd_arch *arch) {
    int32_t room = arch->context - w->options.generation.window;
    const json_t *texts = w->options.prompts;
    qd_tokens tokens = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(texts); i++) {
        json_t *text = json_array_get(texts, i);
        tokens.count = 0;
        ok = qd_tokenizer_encode(w->tokenizer, json_string_value(text), json_string_length(text),
                                 true, &tokens, w->err) &&
             qd_tokenizer_check_ids(w->tokenizer, tokens.ids, tokens.count, arch->vocabulary,
                                    w->err);
        if (ok && tokens.count > (size_t)room)
            ok = qd_fail(w->err, QD_INVALID,
                         "prompts[%zu] has %zu tokens, but the model's context has room for %d "
                         "beside the window. Shorten it, or lower window.",
                         i, tokens.count, room);
        if (ok && !tokens.count && qd_is_autoregressive(arch))
            ok = qd_fail(w->err, QD_INVALID,
                         "prompts[%zu] is empty. A causal model needs a token to go on from.", i);
        if (ok)
            qd_sequences_add_copy(prompts, tokens.ids, (int32_t)tokens.count);
    }
    free(tokens.ids);
    return ok;
}

static bool encode_conversation(qd_worker *w, const json_t *messages, qd_tokens *tokens) {
    qd_chat *chat = qd_chat_open(w->tokenizer_folder, w->err);
    qd_text text = {0};
    json_auto_t *turns = json_array();
    json_auto_t *warnings = json_array();
    bool ok = chat && qd_conversation_add(turns, messages, w->err) &&
              qd_conversation_render(chat, (qd_conversation){.messages = turns}, true, &text,
                                     warnings, w->err) &&
              qd_tokenizer_encode(w->tokenizer, text.bytes, text.size, false, tokens, w->err);
    qd_worker_warn_all(w, warnings);
    free(text.bytes);
    qd_chat_free(chat);
    return ok;
}

bool qd_generate_prompts(qd_worker *w, qd_sequences *prompts, const qd_arch *arch) {
    const json_t *messages = w->options.messages;
    if (!messages)
        return encode_prompts(w, prompts, arch);
    int32_t room = arch->context - w->options.generation.window;
    qd_tokens tokens = {0};
    bool ok =
        encode_conversation(w, messages, &tokens) &&
        qd_tokenizer_check_ids(w->tokenizer, tokens.ids, tokens.count, arch->vocabulary, w->err);
    if (ok && !tokens.count)
        ok = qd_fail(w->err, QD_INVALID,
                     "The chat template made no text of the messages. Check their roles.");
    if (ok && tokens.count > (size_t)room)
        ok = qd_fail(w->err, QD_INVALID,
                     "The conversation has %zu tokens, but the model's context has room for %d "
                     "beside the window. Shorten the messages, or lower window.",
                     tokens.count, room);
    if (ok)
        qd_sequences_add_copy(prompts, tokens.ids, (int32_t)tokens.count);
    free(tokens.ids);
    return ok;
}

static json_t *outputs_of(const qd_worker *w, const qd_sequences *outputs) {
    json_t *list = json_array();
    for (int32_t i = 0; i < outputs->count; i++) {
        const int32_t *tokens = outputs->tokens + outputs->starts[i];
        size_t count = (size_t)qd_sequence_length(outputs, i), size;
        json_t *ids = json_array();
        for (size_t j = 0; j < count; j++)
            json_array_append_new(ids, json_integer(tokens[j]));
        QD_AUTOFREE char *text = qd_tokenizer_decode(w->tokenizer, tokens, count, &size);
        json_array_append_new(list, json_pack("{s:o, s:s%}", "ids", ids, "text", text, size));
    }
    return list;
}

void qd_generate(qd_sequences *outputs, qd_model *model, const qd_sequences *prompts,
                 qd_decoding settings, const char *journal, qd_progress progress) {
    if (qd_is_autoregressive(model->arch))
        qd_complete(outputs, model, prompts, settings, journal, progress);
    else
        qd_denoise(outputs, model, prompts, settings, (qd_watcher){0}, journal, progress);
}

void qd_worker_generate(qd_worker *w, qd_sequences *outputs, const qd_weights *weights,
                        const qd_sequences *prompts) {
    qd_model *model = qd_model_new(w->device, weights, w->device->budget.weights);
    QD_AUTOFREE char *journal = qd_worker_journal(w, "outputs");
    qd_generate(outputs, model, prompts, qd_decoding_of(&w->options, &w->options.generation),
                journal, qd_worker_begin(w, QD_PART_GENERATE));
    qd_model_free(model);
}

bool qd_run_generate(qd_worker *w) {
    qd_weights *weights = qd_worker_open_model(w, "model");
    qd_sequences prompts = {0}, outputs = {0};
    bool ok = weights && qd_generate_prompts(w, &prompts, &weights->arch);
    if (ok) {
        qd_worker_generate(w, &outputs, weights, &prompts);
        json_object_set_new(w->result, "outputs", outputs_of(w, &outputs));
    }
    qd_sequences_free(&outputs);
    qd_sequences_free(&prompts);
    qd_weights_close(weights);
    return ok;
}
