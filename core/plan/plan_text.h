/* Fits a section's samples and prompts to the model and the corpus. */
#pragma once

#include "core/plan/planner.h"

bool qd_plan_samples(qd_planner *p, const qd_text_options *section);
/* They are one per row of the corpus that `field` names, which becomes the input `role`. */
bool qd_plan_prompts(qd_planner *p, const qd_text_options *section, const char *role,
                     const char *const *field);
