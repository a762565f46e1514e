/* Summaries of what the diagnostics' "layers" say of experts. */
#pragma once

#include <jansson.h>

/* {"experts": an entry for each routing layer so far}, or {} if there is none. Tokens are GPTQ's
 * where it ran, and otherwise the evaluation's. */
json_t *qd_experts_part(const json_t *layers);

/* The weights for which GPTQ fell back to nearest rounding. */
size_t qd_count_fallbacks(const json_t *layers);
