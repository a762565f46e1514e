/* The Range header (RFC 9110). */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Narrows [*start, *end) to one range of bytes, which may leave it empty. False for any other
 * header, or NULL, to which the whole file is a valid answer. */
bool qd_range_narrow(const char *header, int64_t *start, int64_t *end);
