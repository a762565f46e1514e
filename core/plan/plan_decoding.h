/* Fits a section's decoding options to each other and to the model. */
#pragma once

#include "core/plan/planner.h"

/* Resolves the window, steps, blocks and policy of one of the planner's sections. */
bool qd_plan_decoding(qd_planner *p, const qd_text_options *section);
