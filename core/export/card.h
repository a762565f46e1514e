/* An artifact's model card. */
#pragma once

#include <jansson.h>

#define QD_SOURCE_CARD "README.source.md"

/* `layers` is the diagnostics' part of that name. `source_card` is the source's README.md, or NULL;
 * its licence goes into the new card's header. The caller frees the text. */
char *qd_card_text(const json_t *manifest, const json_t *layers, const char *source_card);
