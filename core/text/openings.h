/* Makes samples and prompts of the built-in calibration text. */
#pragma once

#include "core/text/builtin.h"
#include "core/text/samples.h"

typedef struct {
    qd_builtin text;
    qd_passage *order; /* borrowed from `text`: one of each kind, then kinds in proportion */
    int32_t count;     /* at least one */
    qd_selection from;
} qd_openings;

/* `from` has no corpus. */
qd_openings qd_openings_new(qd_selection from);
void qd_openings_free(qd_openings *openings);

/* Both write to `ids`, and return how many: from one to `most`. Any `index` will do, since the
 * passages are gone through again. */
int32_t qd_openings_for_sample(int32_t *ids, const qd_openings *openings, int32_t index,
                               int32_t most);
/* Plain text gives up to `text_length` tokens, and a conversation its prompt. */
int32_t qd_openings_for_prompt(int32_t *ids, const qd_openings *openings, int32_t index,
                               int32_t text_length, int32_t most);

/* As qd_samples_pack, with no figures for rows. */
qd_samples qd_openings_pack(const qd_openings *openings, int32_t count, int32_t length);
