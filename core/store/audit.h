/* Whether quantd.db is the database that goes with the rest of the data folder. One that is
 * missing, empty, older, or without its write-ahead log would have the store delete what is still
 * wanted. For this folder only, once the database is open and before anything is written. */
#pragma once

#include "core/store/store.h"

/* Fails with QD_CONFLICT, and says what to restore. */
bool qd_audit(qd_store *store, qd_error *err);
/* Moves all that the database does not refer to into a new folder, and sets *aside to its path, or
 * to NULL if there is nothing to move. */
bool qd_audit_set_aside(qd_store *store, char **aside, qd_error *err);
