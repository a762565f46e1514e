/* Takes samples and prompts from a job's corpora. A `section` is one of the worker's options. */
#pragma once

#include "core/text/samples.h"
#include "core/worker/worker.h"

/* How any text becomes this model's tokens. It has no corpus. */
qd_selection qd_worker_selection(const qd_worker *w, const qd_arch *arch);

/* Whether the rows of the input `role` that are meant for it make less than two tokens. */
bool qd_worker_lacks_text(qd_worker *w, const qd_arch *arch, const char *role);
/* The mean length of the first prompts that it would give, or 0 if it fails to. */
double qd_worker_mean_prompt(qd_worker *w, const qd_arch *arch, const char *role,
                             const qd_text_options *section);
/* Both take the rows of the input `role` that are meant for it, and warn if there are too few. */
bool qd_worker_samples(qd_worker *w, qd_sequences *samples, const qd_arch *arch, const char *role,
                       const qd_text_options *section);
/* `rows` may be NULL; it gets the prompts with their answers. */
bool qd_worker_prompts(qd_worker *w, qd_sequences *prompts, qd_prompts *rows, const qd_arch *arch,
                       const char *role, const qd_text_options *section);
/* The rows of one of evaluation.tasks. */
bool qd_worker_task(qd_worker *w, qd_prompts *rows, const qd_arch *arch, size_t index);
