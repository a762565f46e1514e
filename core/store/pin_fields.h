/* A step of the migration to schema 3. For this folder only. */
#pragma once

#include "core/store/database.h"

enum { QD_SCHEMA_WITH_PINNED_FIELDS = 3 };

/* Names the column that each stored corpus was read from, where the usual names now give another.
 * It goes into the corpus's record, and into the jobs and artifacts that were made from it. */
bool qd_db_pin_fields(qd_store *store, qd_error *err);
