/* An artifact's model card. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#define QD_SOURCE_CARD "README.source.md"

/* Whether each of these verdicts is a pass. True of none. */
bool qd_gates_all_met(const json_t *gates);

/* The types in the diagnostics' "tensors", as in "71.2% Q4_K, 28.8% Q6_K", or NULL. The caller
 * frees it. */
char *qd_mix_of_types(const json_t *diagnostics);

/* Of the diagnostics, it shows that, "domains" and calibration's figures. `source_card` is the
 * source's README.md, or NULL; its licence goes into the new card's header. The caller frees the
 * text. */
char *qd_card_text(const json_t *manifest, const json_t *diagnostics, const char *source_card);
