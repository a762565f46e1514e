/* Fits `scheme`, `target_bytes`, `overrides` and `format` to each other. */
#pragma once

#include "core/plan/planner.h"

/* Sets the scheme, and the format if a name implies it. Needs no model. */
bool qd_plan_scheme(qd_planner *p);
