/* What an evaluation's figures depend on. Saved work is named for it, and two evaluations can be
 * compared where it is the same. */
#pragma once

#include "core/worker/evaluation.h"

/* All that the teacher's decoding of the prompts depends on, but for the machine. */
json_t *qd_decoding_conditions(const qd_evaluation *e);
/* All that a figure depends on, but for the artifact, the machine and the domains' text. */
json_t *qd_evaluation_conditions(const qd_evaluation *e);
/* The same with that text, for naming saved work. */
json_t *qd_evaluation_key(const qd_evaluation *e);
/* The journal of that name, for just this text and these settings. The caller frees it. */
char *qd_evaluation_journal(const qd_evaluation *e, const char *name);
/* All that the teacher's marks on one of the tasks depend on. */
json_t *qd_task_conditions(const qd_evaluation *e, size_t index);
