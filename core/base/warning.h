/* Tells the user of text that is left out. Row after row has the same to say, so a sentence is
 * added once. */
#pragma once

#include <jansson.h>

#include "core/base/error.h"

/* `warnings` is an array of sentences, or NULL. */
void qd_warning_add(json_t *warnings, const char *format, ...) QD_PRINTF(2, 3);
