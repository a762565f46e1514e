#include "core/store/objects.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/store/blobs.h"
#include "core/store/database.h"
#include "core/store/garbage.h"
#include "core/store/names.h"
#include "core/store/reservations.h"

static bool is_corpus(const char *kind) {
    return strcmp(kind, "corpus") == 0;
}

static const char *space_of(const char *kind) {
    return is_corpus(kind) ? "corpus" : "model";
}

static int by_path(const void *a, const void *b) {
    return strcmp(qd_json_string(*(json_t *const *)a, "path"),
                  qd_json_string(*(json_t *const *)b, "path"));
}

json_t *qd_object_describe(const char *kind, const char *name, const json_t *files,
                           const json_t *details) {
    size_t count = json_array_size(files);
    QD_AUTOFREE json_t **order = QD_NEW(json_t *, count);
    for (size_t i = 0; i < count; i++)
        order[i] = json_array_get(files, i);
    qsort(order, count, sizeof(json_t *), by_path);

    json_t *sorted = json_array();
    json_int_t bytes = 0;
    qd_hasher *hasher = qd_hasher_new();
    for (size_t i = 0; i < count; i++) {
        QD_AUTOFREE char *line = qd_format("%s  %s\n", qd_json_string(order[i], "sha256"),
                                           qd_json_string(order[i], "path"));
        qd_hasher_add(hasher, line, strlen(line));
        bytes += qd_json_integer(order[i], "bytes");
        json_array_append(sorted, order[i]);
    }
    qd_digest digest = qd_hasher_finish(hasher);
    json_t *record = json_pack("{ss ss ss sI sI}", "kind", kind, "name", name, "sha256",
                               is_corpus(kind) ? qd_json_string(order[0], "sha256") : digest.hex,
                               "bytes", bytes, "created_at", (json_int_t)time(NULL));
    json_object_update_missing(record, (json_t *)details);
    json_object_set_new(record, "files", sorted);
    return record;
}

/* Sets *record to whatever has this name in the kind's name space, or to NULL. */
static bool look_up(qd_store *store, const char *kind, const char *name, json_t **record,
                    qd_error *err) {
    json_auto_t *rows =
        qd_db_query(store, err, "SELECT record FROM objects WHERE space = ?1 AND name = ?2", "[ss]",
                    space_of(kind), name);
    *record = json_incref(json_object_get(json_array_get(rows, 0), "record"));
    return rows != NULL;
}

static bool fail_taken(const json_t *owner, qd_error *err) {
    return qd_fail(err, QD_CONFLICT,
                   "The %s '%s' already exists, with other content. Choose another name, or "
                   "delete it first.",
                   qd_json_string(owner, "kind"), qd_json_string(owner, "name"));
}

bool qd_object_check_name(qd_store *store, const char *kind, const char *name, qd_error *err) {
    json_auto_t *owner = NULL;
    if (!qd_name_check(name, err) || !look_up(store, kind, name, &owner, err))
        return false;
    if (owner)
        return qd_json_is(owner, "kind", kind) || fail_taken(owner, err);
    return is_corpus(kind) || qd_check_name_unreserved(store, name, NULL, err);
}

bool qd_object_match(qd_store *store, const json_t *record, json_t **stored, qd_error *err) {
    const char *kind = qd_json_string(record, "kind"), *name = qd_json_string(record, "name");
    json_auto_t *owner = NULL;
    *stored = NULL;
    if (!look_up(store, kind, name, &owner, err))
        return false;
    if (!owner)
        return is_corpus(kind) ||
               qd_check_name_unreserved(store, name, qd_json_string(record, "job"), err);
    /* The same bytes read in another format are another corpus. */
    static const char *const identity[] = {"kind", "sha256", "format", "field"};
    for (size_t i = 0; i < QD_COUNT(identity); i++) {
        json_t *ours = json_object_get(record, identity[i]),
               *theirs = json_object_get(owner, identity[i]);
        if ((ours || theirs) && !json_equal(ours, theirs))
            return fail_taken(owner, err);
    }
    *stored = json_incref(owner);
    return true;
}

static bool add_references(qd_store *store, const char *space, const char *name,
                           const json_t *files, qd_error *err) {
    return qd_db_run(store, err,
                     "INSERT OR REPLACE INTO files (space, name, path, bytes, sha256) "
                     "SELECT ?1, ?2, json_extract(value, '$.path'), json_extract(value, '$.bytes'),"
                     "  json_extract(value, '$.sha256') FROM json_each(?3)",
                     "[ssO]", space, name, files);
}

/* Returns the files that were dropped. A NULL `path` drops them all. */
static json_t *drop_references(qd_store *store, const char *space, const char *name,
                               const char *path, qd_error *err) {
    return qd_db_query(store, err,
                       "DELETE FROM files WHERE space = ?1 AND name = ?2 AND "
                       "path = coalesce(?3, path) RETURNING sha256",
                       "[sss?]", space, name, path);
}

/* Either way, it removes the files that are then left with no reference. */
static bool end_change(qd_store *store, bool ok, qd_error *err) {
    ok = qd_db_end(store, ok, err);
    qd_garbage_collect(store, "files");
    return ok;
}

json_t *qd_object_publish(qd_store *store, const json_t *record, const char *folder, bool *created,
                          qd_error *err) {
    json_t *stored, *files = json_object_get(record, "files");
    *created = false;
    if (!qd_blobs_mend(store, folder, files, err))
        return NULL;
    QD_LOCKED(store);
    if (!qd_object_match(store, record, &stored, err) || stored)
        return stored;

    const char *kind = qd_json_string(record, "kind"), *name = qd_json_string(record, "name");
    bool ok = qd_blobs_adopt(store, folder, files, err) && qd_db_begin(store, err) &&
              qd_db_run(store, err, "INSERT INTO objects VALUES (?1, ?2, ?3, ?4)", "[sssO]",
                        space_of(kind), name, kind, record) &&
              add_references(store, space_of(kind), name, files, err) &&
              (strcmp(kind, "checkpoint") != 0 ||
               qd_db_succeeded(drop_references(store, "draft", name, NULL, err)));
    *created = end_change(store, ok, err);
    return *created ? json_incref((json_t *)record) : NULL;
}

json_t *qd_object_find(qd_store *store, const char *kind, const char *name, qd_error *err) {
    json_auto_t *record = NULL;
    if (!look_up(store, kind, name, &record, err))
        return NULL;
    if (record && (strcmp(kind, "model") == 0 || qd_json_is(record, "kind", kind)))
        return json_incref(record);
    if (record)
        qd_error_set(err, QD_NOT_FOUND, "There is no %s named '%s': that is the %s's name.", kind,
                     name, qd_json_string(record, "kind"));
    else
        qd_error_set(err, QD_NOT_FOUND, "There is no %s named '%.200s'. %s", kind, name,
                     is_corpus(kind) ? "Upload it with PUT /v1/corpora/{name}."
                     : strcmp(kind, "artifact") == 0
                         ? "GET /v1/artifacts lists those that jobs have published."
                         : "Upload it with PUT /v1/checkpoints/{name}, or seal its files.");
    return NULL;
}

json_t *qd_objects_list(qd_store *store, const char *kind, const char *after, const json_t *labels,
                        int limit, qd_error *err) {
    json_t *rows =
        qd_db_query(store, err,
                    "SELECT record FROM objects WHERE kind = ?1 AND name > ?2 AND " QD_HAS_LABELS(
                        "record, '$.labels'", "?4") " ORDER BY name LIMIT ?3",
                    "[ssiO?]", kind, after ? after : "", limit, labels);
    for (size_t i = 0; i < json_array_size(rows); i++)
        json_array_set(rows, i, json_object_get(json_array_get(rows, i), "record"));
    return rows;
}

bool qd_object_delete(qd_store *store, const char *kind, const char *name, qd_error *err) {
    QD_LOCKED(store);
    json_auto_t *record = qd_object_find(store, kind, name, err);
    if (record ? !qd_check_unneeded_by_jobs(store, kind, name, err) : err->code != QD_NOT_FOUND)
        return false;
    json_auto_t *draft = NULL;
    bool ok =
        qd_db_begin(store, err) && (strcmp(kind, "checkpoint") != 0 ||
                                    (draft = drop_references(store, "draft", name, NULL, err)));
    if (record)
        ok = ok && qd_db_succeeded(drop_references(store, space_of(kind), name, NULL, err)) &&
             qd_db_run(store, err, "DELETE FROM objects WHERE kind = ?1 AND name = ?2", "[ss]",
                       kind, name);
    /* With neither an object nor a draft, the look-up's error stands. */
    return end_change(store, ok && (record || json_array_size(draft)), err);
}

const json_t *qd_object_file(const json_t *record, const char *path, qd_error *err) {
    size_t i;
    const json_t *file;
    json_array_foreach (json_object_get(record, "files"), i, file)
        if (qd_json_is(file, "path", path))
            return file;
    qd_error_set(err, QD_NOT_FOUND, "The %s '%s' has no file '%.300s'. Its record lists its files.",
                 qd_json_string(record, "kind"), qd_json_string(record, "name"), path);
    return NULL;
}

int qd_object_open(qd_store *store, const json_t *file, qd_error *err) {
    QD_AUTOFREE char *blob = qd_blob_path(store, file);
    int descriptor = open(blob, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0 && errno == ENOENT)
        qd_error_set(err, QD_NOT_FOUND, "%s has been deleted.", qd_json_string(file, "path"));
    else if (descriptor < 0)
        qd_error_set_errno(err, "Cannot open %s", qd_json_string(file, "path"));
    return descriptor;
}

char *qd_object_read_text(qd_store *store, const json_t *file, qd_error *err) {
    QD_AUTOFREE char *blob = qd_blob_path(store, file);
    return qd_file_read_text(blob, err);
}

/* To be asked once a file has failed, since it reads all of it. */
static void blame_damage(const qd_store *store, const json_t *file, qd_error *err) {
    const char *damage = qd_blob_damage(store, file);
    if (damage)
        qd_error_set(err, QD_DAMAGED, "The stored file %s is damaged: it %s. Upload it again.",
                     qd_json_string(file, "path"), damage);
}

json_t *qd_object_read_json(qd_store *store, const json_t *file, qd_error *err) {
    QD_AUTOFREE char *blob = qd_blob_path(store, file);
    json_t *value = qd_json_load(blob, JSON_DECODE_INT_AS_REAL, err);
    if (!value) {
        qd_error_prefix(err, "%s", qd_json_string(file, "path"));
        blame_damage(store, file, err);
    }
    return value;
}

bool qd_object_link(qd_store *store, const json_t *record, const char *target, qd_error *err) {
    size_t i;
    const json_t *file;
    json_array_foreach (json_object_get(record, "files"), i, file) {
        const char *path = qd_json_string(file, "path");
        QD_AUTOFREE char *blob = qd_blob_path(store, file);
        QD_AUTOFREE char *copy = qd_json_is(record, "kind", "corpus")
                                     ? qd_format("%s", target)
                                     : qd_format("%s/%s", target, path);
        if (!qd_folder_make_for(copy, err))
            return false;
        if (link(blob, copy) == 0)
            continue;
        qd_error_set_errno(err, "Cannot link %s", path);
        if (!qd_path_exists(blob))
            blame_damage(store, file, err);
        return qd_fail_within(err, "The %s '%s'", qd_json_string(record, "kind"),
                              qd_json_string(record, "name"));
    }
    return true;
}

static bool was_left_out(const json_t *record, const char *path) {
    size_t i;
    const json_t *entry;
    json_array_foreach (json_object_get(record, "left_out"), i, entry) {
        const char *name = json_string_value(entry);
        size_t length = strlen(name);
        if (strncmp(path, name, length + (name[length - 1] != '/')) == 0)
            return true;
    }
    return qd_relative_path_is_litter(path);
}

static bool check_draft_room(qd_store *store, const char *name, const char *path, qd_error *err) {
    json_auto_t *full = qd_db_query(store, err,
                                    "SELECT 1 FROM files WHERE space = 'draft' AND name = ?1 AND "
                                    "path != ?2 LIMIT 1 OFFSET ?3",
                                    "[ssi]", name, path, QD_MAX_FILES - 1);
    return full && (!json_array_size(full) ||
                    qd_fail(err, QD_TOO_LARGE,
                            "'%s' has reached the limit of %d files. Send only the model's folder.",
                            name, QD_MAX_FILES));
}

json_t *qd_draft_add(qd_store *store, const char *name, const qd_stage *stage, bool *created,
                     qd_error *err) {
    json_auto_t *files = qd_stage_files(stage);
    json_t *file = json_array_get(files, 0);
    const char *path = qd_json_string(file, "path");
    *created = false;
    if (!qd_blobs_mend(store, qd_stage_folder(stage), files, err))
        return NULL;
    QD_LOCKED(store);
    json_auto_t *owner = NULL;
    if (!look_up(store, "checkpoint", name, &owner, err))
        return NULL;
    if (owner) {
        bool same = json_equal(qd_object_file(owner, path, err), file) ||
                    was_left_out(owner, path) || fail_taken(owner, err);
        return same ? json_incref(file) : NULL;
    }

    json_auto_t *dropped = NULL;
    bool ok = check_draft_room(store, name, path, err) &&
              qd_blobs_adopt(store, qd_stage_folder(stage), files, err) &&
              qd_db_begin(store, err) &&
              (dropped = drop_references(store, "draft", name, path, err)) &&
              add_references(store, "draft", name, files, err);
    *created = !qd_json_is(json_array_get(dropped, 0), "sha256", qd_json_string(file, "sha256"));
    return end_change(store, ok, err) ? json_incref(file) : NULL;
}

bool qd_draft_remove(qd_store *store, const char *name, const char *path, qd_error *err) {
    QD_LOCKED(store);
    json_auto_t *dropped =
        qd_db_begin(store, err) ? drop_references(store, "draft", name, path, err) : NULL;
    if (dropped && !json_array_size(dropped))
        qd_error_set(err, QD_NOT_FOUND,
                     "'%.200s' has no unsealed file '%.300s'. A sealed checkpoint can only be "
                     "deleted whole.",
                     name, path);
    return end_change(store, json_array_size(dropped), err);
}

json_t *qd_draft_files(qd_store *store, const char *name, qd_error *err) {
    return qd_db_query(
        store, err,
        "SELECT path, bytes, sha256 FROM files WHERE space = 'draft' AND name = ?1 ORDER BY path",
        "[s]", name);
}

bool qd_draft_stage(qd_store *store, const char *name, qd_stage *stage, qd_error *err) {
    QD_LOCKED(store);
    json_auto_t *files = qd_draft_files(store, name, err);
    size_t i;
    const json_t *file;
    json_array_foreach (files, i, file) {
        const char *path = qd_json_string(file, "path");
        QD_AUTOFREE char *blob = qd_blob_path(store, file);
        if (!qd_relative_path_is_litter(path) && !qd_stage_link(stage, path, blob, file, err))
            return false;
    }
    return files != NULL;
}

bool qd_drafts_expire(qd_store *store, qd_error *err) {
    return qd_db_run(store, err,
                     "DELETE FROM files WHERE space = 'draft' AND name IN (SELECT name FROM files "
                     "WHERE space = 'draft' GROUP BY name HAVING max(added_at) < ?1)",
                     "[I]", (json_int_t)time(NULL) - (json_int_t)QD_DRAFT_DAYS * 24 * 3600);
}
