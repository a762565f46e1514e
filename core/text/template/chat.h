/* A checkpoint's chat template, rendered as transformers' apply_chat_template renders it. */
#pragma once

#include "core/base/error.h"
#include "core/base/view.h"

typedef struct qd_chat qd_chat;

/* Reads the template and the special tokens from a Hugging Face folder. The error is QD_NOT_FOUND
 * where the checkpoint has no template, and QD_INVALID or QD_TOO_LARGE where it is refused. */
qd_chat *qd_chat_open(const char *folder, qd_error *err);
void qd_chat_free(qd_chat *chat);

/* Appends the conversation to `text`. `messages` is an array of {"role", "content", ...}, and
 * `tools` an array of function schemas, or NULL. `generation_prompt` also opens the assistant's
 * next turn. The text holds whichever special tokens the template wants, so encode it without
 * `starts_sequence`. After a failure, `text` is as it was. */
bool qd_chat_render(const qd_chat *chat, const json_t *messages, const json_t *tools,
                    bool generation_prompt, qd_text *text, qd_error *err);
/* The same, with an object of variables for the template, which may hold "tools". */
bool qd_chat_render_with(const qd_chat *chat, const json_t *messages, json_t *variables,
                         bool generation_prompt, qd_text *text, qd_error *err);
