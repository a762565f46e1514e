/* An artifact's model card. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#define QD_SOURCE_CARD "README.source.md"

/* Whether each of these verdicts is a pass. True of none. */
bool qd_gates_all_met(const json_t *gates);

/* Of the diagnostics, it shows "domains" and calibration's figures. `source_card` is the source's
 * README.md, or NULL; its licence goes into the new card's header. The caller frees the text. */
char *qd_card_text(const json_t *manifest, const json_t *diagnostics, const char *source_card);
