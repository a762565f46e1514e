/* Chat rows, brought to the one shape that templates take. */
#pragma once

#include "core/base/error.h"
#include "core/text/view.h"

/* Appends `turns` to `messages` as {"role", "content", ...}. They may have ShareGPT's names. */
bool qd_conversation_add(json_t *messages, const json_t *turns, qd_error *err);
/* The messages that come before the assistant's last. The caller owns the array. */
json_t *qd_conversation_prompt(const json_t *messages);
/* Appends who said what, which is what makes two conversations the same. */
void qd_conversation_spell(const json_t *messages, qd_text *text);
