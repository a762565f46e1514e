/* Edits to a JSON config as text, which keep what parsing would lose: integers past 64 bits, and
 * Python's NaN and Infinity. Each adds its result to `out`. */
#pragma once

#include "core/base/view.h"

/* Without the local paths and access tokens that libraries save along with the settings. */
void qd_config_text_add_public(qd_text *out, qd_view config);

/* With each {"__float__": "Infinity"} as Python writes it, which transformers 4 can read too. */
void qd_config_text_add_untagged(qd_text *out, qd_view config);
