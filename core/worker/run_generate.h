/* The `generate` job. */
#pragma once

#include "core/worker/worker.h"

bool qd_run_generate(qd_worker *w);
/* Its prompts: those given, or the one that the chat template makes of `messages`. */
bool qd_generate_prompts(qd_worker *w, qd_sequences *prompts, const qd_arch *arch);
/* Appends what the model writes after each prompt, decoding as its family does. */
void qd_generate(qd_sequences *outputs, qd_model *model, const qd_sequences *prompts,
                 qd_decoding settings, const char *journal, qd_progress progress);
/* The same, as a `generate` job's options ask. */
void qd_worker_generate(qd_worker *w, qd_sequences *outputs, const qd_weights *weights,
                        const qd_sequences *prompts);
