/* The store's insides, for this folder only. */
#pragma once

#include <jansson.h>
#include <pthread.h>
#include <sqlite3.h>
#include <stdint.h>

#include "core/base/error.h"
#include "core/store/schema.h"

typedef struct qd_store qd_store;

struct qd_store {
    char *folder;
    int folder_lock;   /* a descriptor, whose flock keeps other daemons out */
    int revision_file; /* open once the database has been taken up */
    sqlite3 *database;
    size_t version;        /* of its schema; 0 where it is missing or empty */
    pthread_mutex_t mutex; /* guards the database and files/ */
    /* A second connection, so that looking never waits for a commit to reach a busy disk. NULL on
     * a shared file system. */
    sqlite3 *reader;
    pthread_mutex_t reader_mutex;
    pthread_cond_t jobs_changed;
    uint64_t changes;
    _Atomic bool interrupted;
};

/* Their names, up to a NULL. */
extern const char *const qd_store_subfolders[];

/* With nothing open yet. */
qd_store *qd_store_new(void);
/* Opens quantd.db as it is, unless it is missing or empty. */
bool qd_db_open(qd_store *store, bool to_write, qd_error *err);
/* Whether the folder has seen a later transaction than the database has. */
bool qd_db_is_behind(qd_store *store, bool *behind, qd_error *err);
/* What SQL alone cannot do of the migration to `version`. It runs in that transaction. */
typedef bool qd_migration_hook(qd_store *store, size_t version, qd_error *err);
/* Then makes it if need be, and brings its schema up to date. */
bool qd_db_take_up(qd_store *store, qd_migration_hook *finish, qd_error *err);

/* Runs one statement and returns its rows as objects. `format` and what follows are json_pack's,
 * and make the array that is bound to ?1, ?2... Objects and arrays are stored as text, and come
 * back parsed from columns whose type starts with JSON. A SELECT outside the lock sees the last
 * commit. */
json_t *qd_db_query(qd_store *store, qd_error *err, const char *sql, const char *format, ...);
#define qd_db_run(...) qd_db_succeeded(qd_db_query(__VA_ARGS__))
bool qd_db_succeeded(json_t *rows);

/* With the lock held. qd_db_end commits if `ok`, and otherwise rolls back. */
bool qd_db_begin(qd_store *store, qd_error *err);
bool qd_db_end(qd_store *store, bool ok, qd_error *err);

/* Holds the store's lock until the end of the scope. */
#define QD_UNLOCK_ON_EXIT __attribute__((cleanup(qd_db_unlock), unused))
#define QD_LOCKED(store) struct qd_store *const locked QD_UNLOCK_ON_EXIT = qd_db_lock(store)
qd_store *qd_db_lock(qd_store *store);
void qd_db_unlock(qd_store *const *store);

/* With the lock held once. Waits for a job to change its state, and is false past the deadline. */
bool qd_db_await_change(qd_store *store, const struct timespec *deadline);
struct timespec qd_db_deadline(double seconds);

/* SQL: whether the JSON object `held` has every label of the filter `wanted`. */
#define QD_HAS_LABELS(held, wanted)                                                                \
    "NOT EXISTS (SELECT 1 FROM json_each(" wanted ") AS w WHERE NOT EXISTS (SELECT 1 FROM "        \
    "json_each(" held ") AS h WHERE h.key = w.key AND h.value = coalesce(w.value, h.value)))"
