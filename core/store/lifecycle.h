/* Opening a data folder, and keeping it tidy. This calls on every other part of the store. */
#pragma once

#include "core/store/store.h"

/* Makes the folder if need be, and clears up after a daemon that was killed. Refuses a folder that
 * its database does not account for. */
qd_store *qd_store_open(const char *folder, qd_error *err);
/* Makes such a folder one that opens, and deletes nothing. *aside is the new folder that has what
 * the database does not know, or NULL. The caller frees it. */
bool qd_store_recover(const char *folder, char **aside, qd_error *err);

enum { QD_CACHE_DAYS = 30 };

/* Removes abandoned uploads, what a failure left of deleted things, and old entries of the cache.
 */
bool qd_store_collect(qd_store *store, qd_error *err);
