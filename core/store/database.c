#include "core/store/database.h"

#include <dirent.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "core/base/clock.h"
#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"

/* Entry N takes the schema from version N to N + 1. Append; never edit one that has shipped. */
static const char *const migrations[] = {
    /* `space` is "model" for checkpoints and artifacts, which share names, and else the kind. */
    "CREATE TABLE objects ("
    "  space TEXT NOT NULL, name TEXT NOT NULL, kind TEXT NOT NULL, record JSON TEXT NOT NULL,"
    "  PRIMARY KEY (space, name));"
    "CREATE INDEX objects_by_kind ON objects (kind, name);"
    /* The references that keep files/ alive. Those in the space "draft" have no object yet. */
    "CREATE TABLE files ("
    "  space TEXT NOT NULL, name TEXT NOT NULL, path TEXT NOT NULL, bytes INTEGER NOT NULL,"
    "  sha256 TEXT NOT NULL, added_at INTEGER NOT NULL DEFAULT (strftime('%s')),"
    "  PRIMARY KEY (space, name, path));"
    "CREATE INDEX files_by_hash ON files (sha256);"
    /* `name` is that of the artifact to come. `held` is set while a worker may be alive. */
    "CREATE TABLE jobs ("
    "  id TEXT PRIMARY KEY, state TEXT NOT NULL DEFAULT 'queued', name TEXT, device TEXT,"
    "  held INTEGER NOT NULL DEFAULT 0, crashes INTEGER NOT NULL DEFAULT 0,"
    "  created_at INTEGER NOT NULL DEFAULT (strftime('%s')), started_at INTEGER,"
    "  finished_at INTEGER, inputs JSON TEXT NOT NULL, progress JSON TEXT,"
    "  warnings JSON TEXT NOT NULL, error JSON TEXT, plan JSON TEXT NOT NULL, result JSON TEXT,"
    "  active INTEGER AS (held OR finished_at IS NULL));"
    "CREATE INDEX jobs_by_activity ON jobs (active, id);",

    /* `urls` may hold secrets, and is never shown. `revision` counts a job's changes. */
    "ALTER TABLE jobs ADD type TEXT;"
    "ALTER TABLE jobs ADD lane TEXT NOT NULL DEFAULT 'device';"
    "ALTER TABLE jobs ADD priority INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD revision INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD work_at_crash INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD executor TEXT;"
    "ALTER TABLE jobs ADD labels JSON TEXT;"
    "ALTER TABLE jobs ADD urls JSON TEXT;"
    "ALTER TABLE jobs ADD delivery JSON TEXT;"
    "ALTER TABLE jobs ADD idempotency_key TEXT;"
    "ALTER TABLE jobs ADD request_hash TEXT;"
    "UPDATE jobs SET type = json_extract(plan, '$.request.type');"
    "CREATE UNIQUE INDEX jobs_by_key ON jobs (idempotency_key);"
    "CREATE INDEX jobs_by_state ON jobs (state);"
    "CREATE INDEX jobs_by_id ON jobs (id, state, type, labels);"
    /* A job's row is kilobytes long, so no search may read them all, nor all that are queued. */
    "CREATE INDEX jobs_by_turn ON jobs (active, held, lane = 'device', priority DESC, id);"
    "CREATE INDEX jobs_by_name ON jobs (name, active);"
    "CREATE INDEX jobs_by_artifact ON jobs (json_extract(inputs, '$.artifact.sha256'));"
    "CREATE TABLE deliveries ("
    "  id TEXT PRIMARY KEY, job TEXT NOT NULL, url TEXT NOT NULL, body TEXT NOT NULL,"
    "  attempts INTEGER NOT NULL DEFAULT 0, due_at INTEGER NOT NULL DEFAULT 0);"
    "CREATE TABLE partials ("
    "  id TEXT PRIMARY KEY, length INTEGER NOT NULL, offset INTEGER NOT NULL,"
    "  metadata TEXT NOT NULL, expires_at INTEGER NOT NULL);",
};

static _Thread_local int lock_depth; /* a process has one store */

static bool fail(sqlite3 *database, qd_error *err) {
    if (sqlite3_errcode(database) == SQLITE_FULL)
        return qd_fail(err, QD_NO_SPACE, "The disk is full. Free some space and try again.");
    return qd_fail(err, QD_INTERNAL, "Cannot use quantd.db: %s.", sqlite3_errmsg(database));
}

static bool execute(qd_store *store, const char *script, qd_error *err) {
    return sqlite3_exec(store->database, script, NULL, NULL, NULL) == SQLITE_OK ||
           fail(store->database, err);
}

static void bind_value(sqlite3_stmt *statement, int place, const json_t *value) {
    if (json_is_string(value))
        sqlite3_bind_text(statement, place, json_string_value(value), -1, SQLITE_STATIC);
    else if (json_is_integer(value))
        sqlite3_bind_int64(statement, place, json_integer_value(value));
    else if (!json_is_null(value))
        sqlite3_bind_text(statement, place, json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY), -1,
                          free);
}

static json_t *read_value(sqlite3_stmt *statement, int column) {
    int type = sqlite3_column_type(statement, column);
    if (type == SQLITE_NULL)
        return json_null();
    if (type == SQLITE_INTEGER)
        return json_integer(sqlite3_column_int64(statement, column));
    const char *text = (const char *)sqlite3_column_text(statement, column);
    const char *declared = sqlite3_column_decltype(statement, column);
    if (declared && strncmp(declared, "JSON", 4) == 0)
        return json_loads(text, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    return json_string(text);
}

static json_t *run(sqlite3 *database, const char *sql, const json_t *values, qd_error *err) {
    sqlite3_stmt *statement;
    if (sqlite3_prepare_v2(database, sql, -1, &statement, NULL) != SQLITE_OK) {
        fail(database, err);
        return NULL;
    }
    for (int i = 0; i < sqlite3_bind_parameter_count(statement); i++)
        bind_value(statement, i + 1, json_array_get(values, (size_t)i));
    json_auto_t *rows = json_array();
    int status;
    while ((status = sqlite3_step(statement)) == SQLITE_ROW) {
        json_t *row = json_object();
        for (int i = 0; i < sqlite3_column_count(statement); i++)
            json_object_set_new(row, sqlite3_column_name(statement, i), read_value(statement, i));
        json_array_append_new(rows, row);
    }
    bool ok = status == SQLITE_DONE || fail(database, err);
    sqlite3_finalize(statement);
    return ok ? json_incref(rows) : NULL;
}

json_t *qd_db_query(qd_store *store, qd_error *err, const char *sql, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    json_auto_t *values = json_vpack_ex(NULL, 0, format, arguments);
    va_end(arguments);
    if (!values) {
        qd_error_set(err, QD_INTERNAL, "A value for the database is missing or not UTF-8.");
        return NULL;
    }

    if (lock_depth || strncmp(sql, "SELECT", 6) != 0) {
        QD_LOCKED(store);
        return run(store->database, sql, values, err);
    }
    pthread_mutex_lock(&store->reader_mutex);
    json_t *rows = run(store->reader, sql, values, err);
    pthread_mutex_unlock(&store->reader_mutex);
    return rows;
}

bool qd_db_succeeded(json_t *rows) {
    bool ok = rows != NULL;
    json_decref(rows);
    return ok;
}

bool qd_db_begin(qd_store *store, qd_error *err) {
    return execute(store, "BEGIN IMMEDIATE", err);
}

bool qd_db_end(qd_store *store, bool ok, qd_error *err) {
    if (ok && execute(store, "COMMIT", err))
        return true;
    execute(store, "ROLLBACK", &(qd_error){0});
    return false;
}

qd_store *qd_db_lock(qd_store *store) {
    pthread_mutex_lock(&store->mutex);
    lock_depth++;
    return store;
}

void qd_db_unlock(qd_store *const *store) {
    lock_depth--;
    pthread_mutex_unlock(&(*store)->mutex);
}

struct timespec qd_db_deadline(double seconds) {
    double time = qd_seconds_now() + seconds;
    return (struct timespec){(time_t)time, (long)(fmod(time, 1) * 1e9)};
}

bool qd_db_await_change(qd_store *store, const struct timespec *deadline) {
    return !pthread_cond_clockwait(&store->jobs_changed, &store->mutex, CLOCK_MONOTONIC, deadline);
}

static bool connect_to(sqlite3 **database, const qd_store *store, int flags, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/quantd.db", store->folder);
    if (sqlite3_open_v2(path, database, flags, NULL) != SQLITE_OK)
        return fail(*database, err);
    sqlite3_busy_timeout(*database, 5000); /* an operator may be looking inside */
    return true;
}

static bool read_version(qd_store *store, size_t *version, qd_error *err) {
    json_auto_t *rows = qd_db_query(store, err, "PRAGMA user_version", "[]");
    *version = (size_t)qd_json_integer(json_array_get(rows, 0), "user_version");
    return rows &&
           (*version <= QD_COUNT(migrations) ||
            qd_fail(err, QD_CONFLICT,
                    "A newer quantd wrote this data folder (schema %zu; this one reads up to "
                    "%zu). Upgrade quantd, or give another folder with --data.",
                    *version, QD_COUNT(migrations)));
}

bool qd_db_open_to_read(qd_store *store, qd_error *err) {
    return connect_to(&store->database, store, SQLITE_OPEN_READONLY, err) &&
           read_version(store, &(size_t){0}, err) &&
           connect_to(&store->reader, store, SQLITE_OPEN_READONLY, err);
}

bool qd_db_open(qd_store *store, qd_error *err) {
    size_t version;
    if (!connect_to(&store->database, store, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, err) ||
        !read_version(store, &version, err))
        return false;
    bool ok = execute(store, "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL", err);
    for (; ok && version < QD_COUNT(migrations); version++) {
        QD_AUTOFREE char *script =
            qd_format("%s PRAGMA user_version = %zu", migrations[version], version + 1);
        ok = qd_db_begin(store, err) && qd_db_end(store, execute(store, script, err), err);
    }
    return ok && connect_to(&store->reader, store, SQLITE_OPEN_READONLY, err);
}

bool qd_db_sweep(qd_store *store, const char *subfolder, const char *sql, qd_error *err) {
    QD_AUTOFREE char *folder = qd_format("%s/%s", store->folder, subfolder);
    DIR *entries = opendir(folder);
    if (!entries)
        return qd_fail_errno(err, "Cannot list %s", subfolder);
    bool ok = true;
    for (struct dirent *entry; ok && (entry = readdir(entries));) {
        /* Whatever is not named in hex was put here by someone else. */
        if (entry->d_name[strspn(entry->d_name, "0123456789abcdef")])
            continue;
        json_auto_t *rows = qd_db_query(store, err, sql, "[s]", entry->d_name);
        ok = rows != NULL;
        QD_AUTOFREE char *path = qd_format("%s/%s", folder, entry->d_name);
        if (ok && !json_array_size(rows))
            qd_path_remove(path);
    }
    closedir(entries);
    return ok;
}
