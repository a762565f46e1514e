/* Where a Hugging Face folder keeps its chat templates. */
#pragma once

#include <jansson.h>

#include "core/base/error.h"

/* Each template's text by its name, which is "default" for an only one. As in transformers, the
 * .jinja files win over `config`, which is tokenizer_config.json. The texts may not be UTF-8. */
json_t *qd_chat_sources(const char *folder, const json_t *config, qd_error *err);
