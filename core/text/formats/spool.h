/* A nameless file that is written once and then mapped, so that what is derived from a corpus
 * takes no memory and leaves nothing behind. */
#pragma once

#include <stdio.h>

#include "core/base/file.h"

/* Prefers the disk that holds `beside`, since /tmp is often small or in memory. */
FILE *qd_spool_open(const char *beside, qd_error *err);
bool qd_spool_add(FILE *spool, const void *bytes, size_t size, qd_error *err);
/* Replaces *mapping, which may be zeroed. The new one outlives fclose. */
bool qd_spool_map(FILE *spool, qd_mapping *mapping, qd_error *err);
/* Accepts NULL. */
void qd_spool_close(FILE *spool);
