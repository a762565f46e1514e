/* tus's Upload-Metadata: pairs of a key and a Base64 value, separated by commas. */
#pragma once

#include <jansson.h>

#include "core/base/error.h"

/* The target that it names, as intake.h has them. */
json_t *qd_tus_target(const char *header, qd_error *err);
