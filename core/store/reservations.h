/* The names and objects that active jobs have a claim on: rule 2 of jobs.h. For this folder only.
 */
#pragma once

#include "core/store/store.h"

/* `owner` is a job whose own reservation does not count, or NULL. */
bool qd_check_name_unreserved(qd_store *store, const char *name, const char *owner, qd_error *err);
bool qd_check_unneeded_by_jobs(qd_store *store, const char *kind, const char *name, qd_error *err);
