/* Decoding for causal models, a token at a time, with a cache of keys and values. */
#pragma once

#include "core/model/denoise.h"

/* Appends each prompt's continuation to `outputs`: up to and with an end token, or `window` tokens.
 * No prompt is empty. Of the settings it takes the window, the key and those of sampling. */
void qd_complete(qd_sequences *outputs, qd_model *model, const qd_sequences *prompts,
                 qd_decoding settings, const char *journal, qd_progress progress);

/* Goes on past end tokens. */
void qd_complete_drafts(const qd_drafts *drafts, qd_model *model, const char *journal,
                        qd_progress progress);
