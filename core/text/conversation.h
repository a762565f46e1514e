/* Chat rows, brought to the one shape that templates take: turns with one of the usual roles and a
 * string for content, as a server hands them on. */
#pragma once

#include "core/base/error.h"
#include "core/base/view.h"

typedef struct {
    json_t *messages;
    json_t *tools;     /* NULL: none */
    json_t *variables; /* more for the template, such as enable_thinking; NULL: none */
} qd_conversation;

/* Appends `turns` to `messages`. They may be spelled as OpenAI, Anthropic or ShareGPT do, and a
 * list of two strings is a question and its answer. */
bool qd_conversation_add(json_t *messages, const json_t *turns, qd_error *err);
/* Whether `value` is a turn with a role that is known by name, or a list that starts with one. */
bool qd_conversation_is_turns(const json_t *value);
/* Whether any turn has something to say. */
bool qd_conversation_has_text(const json_t *messages);
/* The messages that come before the assistant's last. The caller owns the array. */
json_t *qd_conversation_prompt(const json_t *messages);
