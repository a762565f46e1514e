/* Multiple choice, scored by likelihood as in lm-evaluation-harness. */
#pragma once

#include "core/base/progress.h"
#include "core/model/model.h"
#include "core/text/samples.h"

/* Whether the likeliest choice is the right one: as it is, and with each log-likelihood divided by
 * its choice's length in characters. */
typedef struct {
    int32_t right, normalized;
} qd_row_mark;

/* Sets the mark of each row that has choices. `draws` is the maskings of each choice, for a
 * diffusion model. */
void qd_mark_choices(qd_row_mark *marks, qd_model *model, const qd_prompts *rows, int32_t draws,
                     const char *journal, qd_progress progress);
