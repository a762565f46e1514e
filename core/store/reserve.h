/* quantd.reserve: disk space that is held back for the database. Deleting something is itself a
 * write, so without it a full disk could not be freed. For this folder only. */
#pragma once

#include "core/base/error.h"

/* The name of an SQLite VFS that, on a full disk, gives up as much of the reserve as it needs. */
const char *qd_reserve_vfs(const char *data_folder);
/* Gives up a slice of it, and is false if none was left. */
bool qd_reserve_draw(void);
/* Makes the reserve whole. Whatever adds to the store calls this first, and so cannot drain it. */
bool qd_reserve_fill(qd_error *err);
