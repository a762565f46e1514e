/* Gives a quantized model the teacher's states, and compares the two where the teacher commits. */
#pragma once

#include "core/model/trace.h"

/* Returns the diagnostics' "flips". `trace` is the teacher's, with its hidden states. `details`,
 * which may be NULL, gets an entry for each of the first few thousand flips. */
json_t *qd_flips(json_t *details, const qd_trace *trace, qd_model *teacher, qd_model *quantized,
                 const char *journal, qd_progress progress);
