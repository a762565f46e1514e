#include "core/store/database.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "core/base/clock.h"
#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/store/reserve.h"

const char *const qd_store_subfolders[] = {"files", "staging", "uploads", "jobs", "cache", NULL};

static _Thread_local int lock_depth; /* a process has one store */

qd_store *qd_store_new(void) {
    qd_store *store = QD_NEW(qd_store, 1);
    *store = (qd_store){.folder_lock = -1,
                        .revision_file = -1,
                        .mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP,
                        .reader_mutex = PTHREAD_MUTEX_INITIALIZER,
                        .jobs_changed = PTHREAD_COND_INITIALIZER};
    return store;
}

static bool fail(sqlite3 *database, qd_error *err) {
    int code = sqlite3_errcode(database);
    /* A network file system may tell only at the sync, which cannot be repeated. The next try can.
     */
    if (code == SQLITE_FULL ||
        (code == SQLITE_IOERR && qd_is_out_of_space(sqlite3_system_errno(database)))) {
        qd_reserve_draw();
        return qd_fail(err, QD_NO_SPACE, "The disk is full. Free some space and try again.");
    }
    return qd_fail(err, QD_INTERNAL, "Cannot use quantd.db: %s.%s", sqlite3_errmsg(database),
                   code == SQLITE_CORRUPT || code == SQLITE_NOTADB
                       ? " Restore it from a backup, or move it away and run `quantd recover`."
                       : "");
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

    if (lock_depth || !store->reader || strncmp(sql, "SELECT", 6) != 0) {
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

/* quantd.revision repeats the database's revision from outside it. It is written after the commit,
 * so a crash or a failed write can only leave it behind, which raises no alarm. */
static void note_revision(const qd_store *store, json_int_t revision) {
    QD_AUTOFREE char *line = qd_format("%019lld\n", revision);
    ssize_t unheard __attribute__((unused)) = pwrite(store->revision_file, line, strlen(line), 0);
}

bool qd_db_end(qd_store *store, bool ok, qd_error *err) {
    json_auto_t *rows =
        ok ? qd_db_query(store, err, "UPDATE revision SET number = number + 1 RETURNING number",
                         "[]")
           : NULL;
    if (rows && execute(store, "COMMIT", err)) {
        note_revision(store, qd_json_integer(json_array_get(rows, 0), "number"));
        return true;
    }
    execute(store, "ROLLBACK", &(qd_error){0});
    return false;
}

bool qd_db_is_behind(qd_store *store, bool *behind, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/quantd.revision", store->folder);
    QD_AUTOFREE char *noted = qd_file_read_text(path, err);
    json_auto_t *rows = store->version < QD_SCHEMA_WITH_GARBAGE
                            ? json_array()
                            : qd_db_query(store, err, "SELECT number FROM revision", "[]");
    *behind =
        noted && strtoll(noted, NULL, 10) > qd_json_integer(json_array_get(rows, 0), "number");
    return rows != NULL;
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
    if (sqlite3_open_v2(path, database, flags, qd_reserve_vfs(store->folder)) != SQLITE_OK)
        return fail(*database, err);
    sqlite3_busy_timeout(*database, 5000); /* an operator may be looking inside */
    return true;
}

/* SQLite's write-ahead log needs memory that is shared through a mapped file, which a network file
 * system may not give. So only file systems that are known to be local get one. */
static bool is_local(const qd_store *store) {
    enum { ZFS_MAGIC = 0x2fc12fc1 };
    static const uint32_t kinds[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                                     F2FS_SUPER_MAGIC, TMPFS_MAGIC,     OVERLAYFS_SUPER_MAGIC,
                                     ZFS_MAGIC};
    struct statfs disk = {0};
    statfs(store->folder, &disk);
    for (size_t i = 0; i < QD_COUNT(kinds); i++)
        if ((uint32_t)disk.f_type == kinds[i])
            return true;
    return false;
}

bool qd_db_open(qd_store *store, bool to_write, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/quantd.db", store->folder);
    struct stat status;
    /* SQLite would take an empty file for a new database, and delete the log beside it. */
    if (stat(path, &status) != 0 || !status.st_size)
        return true;
    if (!connect_to(&store->database, store,
                    to_write ? SQLITE_OPEN_READWRITE : SQLITE_OPEN_READONLY, err))
        return false;
    /* The log may be another database's, and must not be merged into one that is then refused. */
    sqlite3_db_config(store->database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true, NULL);
    /* A connection that is alone can read a log that is already there without shared memory. */
    if (to_write && !is_local(store) && !execute(store, "PRAGMA locking_mode = EXCLUSIVE", err))
        return false;
    json_auto_t *rows = qd_db_query(store, err, "PRAGMA user_version", "[]");
    store->version = (size_t)qd_json_integer(json_array_get(rows, 0), "user_version");
    return rows && (store->version <= QD_SCHEMA ||
                    qd_fail(err, QD_CONFLICT,
                            "A newer quantd wrote this data folder (schema %zu; this one reads up "
                            "to %d). Upgrade quantd, or give another folder with --data.",
                            store->version, QD_SCHEMA));
}

static bool migrate(qd_store *store, qd_migration_hook *finish, qd_error *err) {
    for (; store->version < QD_SCHEMA; store->version++) {
        QD_AUTOFREE char *script = qd_format("BEGIN IMMEDIATE; %s PRAGMA user_version = %zu",
                                             qd_migrations[store->version], store->version + 1);
        if (!execute(store, script, err) || !finish(store, store->version + 1, err) ||
            !execute(store, "COMMIT", err))
            return false;
    }
    return true;
}

bool qd_db_take_up(qd_store *store, qd_migration_hook *finish, qd_error *err) {
    if (!store->database &&
        !connect_to(&store->database, store, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, err))
        return false;
    sqlite3_db_config(store->database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false, NULL);
    QD_AUTOFREE char *path = qd_format("%s/quantd.revision", store->folder);
    store->revision_file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (store->revision_file < 0)
        return qd_fail_errno(err, "Cannot open quantd.revision");
    /* A short log fits in the reserve. Without a log, a reader would wait for each commit anyway.
     */
    bool local = is_local(store);
    const char *journal = local ? "PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 250"
                                : "PRAGMA journal_mode = PERSIST; PRAGMA locking_mode = NORMAL";
    return execute(store, journal, err) && execute(store, "PRAGMA synchronous = FULL", err) &&
           migrate(store, finish, err) &&
           (!local || connect_to(&store->reader, store, SQLITE_OPEN_READONLY, err));
}
