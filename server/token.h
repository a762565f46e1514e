/* The bearer token that the daemon wants. */
#pragma once

#include "core/store/store.h"

/* Returns a copy of `given`, or if that is NULL the token kept in the data folder, which is made
 * on first use. The caller frees it. */
char *qd_token_obtain(const qd_store *store, const char *given, qd_error *err);
