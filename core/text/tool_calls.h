/* Tools and calls of them, brought to the shape that transformers gives to templates:
 * {"type": "function", "function": {"name", ...}}, with a call's "arguments" as an object. */
#pragma once

#include <jansson.h>

#include "core/base/error.h"

/* These append to `list` from one item, a list of them, or the JSON text of either. */
bool qd_tools_add(json_t *list, json_t *tools, qd_error *err);
bool qd_tool_calls_add(json_t *list, json_t *calls, qd_error *err);

/* A copy of `messages` as OpenAI's API spells them, which some templates are written for: the
 * arguments are JSON text, and a turn that only calls has null for content. NULL if none calls. */
json_t *qd_tool_calls_as_text(const json_t *messages);
