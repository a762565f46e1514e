/* The daemon's own secrets. Each function returns a copy of `given`, or if that is NULL the one
 * kept in the data folder, which is made on first use. The caller frees it. */
#pragma once

#include "core/store/store.h"

char *qd_token_obtain(const qd_store *store, const char *given, qd_error *err);
char *qd_webhook_secret_obtain(const qd_store *store, const char *given, qd_error *err);
