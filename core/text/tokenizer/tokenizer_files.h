/* Reads a folder's tokenizer files, of any kind, into the form of tokenizer.json. */
#pragma once

#include "core/text/tokenizer/spec.h"

/* Numbers in the result may be reals; read ids with qd_token_id. The member "config" is
 * tokenizer_config.json, with the special tokens of the older files. */
json_t *qd_tokenizer_files_load(const char *folder, qd_error *err);
