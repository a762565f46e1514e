/* A stage's names need not survive a crash, and its content need not until it is published. So it
 * does without qd_writer, whose two syncs per file would be most of an upload of small files. */
#include "core/store/stage.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/base/side_hash.h"
#include "core/store/names.h"
#include "core/store/reserve.h"

/* Large, aligned writes cost the kernel about half of what the network's pieces would. */
enum { WRITE_BYTES = 512 << 10, BATCH_BYTES = 8 * WRITE_BYTES };

struct qd_stage {
    char *root;
    char *folder;  /* the root, or a folder below it */
    json_t *files; /* by path */

    /* The file being written. */
    FILE *file;
    char *buffer;
    qd_side_hasher *hasher;
    int failure; /* the first errno */
    char *path;
    json_int_t bytes, sent; /* written; and of those, on their way to the disk */
};

qd_stage *qd_stage_new(const qd_store *store, qd_error *err) {
    if (!qd_reserve_fill(err))
        return NULL;
    char *root = qd_store_path(store, "staging/XXXXXX");
    if (!mkdtemp(root)) {
        qd_error_set_errno(err, "Cannot make a folder for the upload");
        free(root);
        return NULL;
    }
    qd_stage *stage = QD_NEW(qd_stage, 1);
    *stage = (qd_stage){.root = root, .folder = qd_format("%s", root), .files = json_object()};
    return stage;
}

/* Sets the disk to work while more arrives. Left alone, the kernel would wait for the last sync. */
static void send_to_disk(qd_stage *stage, json_int_t bytes) {
    sync_file_range(fileno(stage->file), stage->sent, bytes, SYNC_FILE_RANGE_WRITE);
    stage->sent += bytes;
}

static qd_digest close_file(qd_stage *stage) {
    if (fclose(stage->file) != 0 && !stage->failure)
        stage->failure = errno;
    stage->file = NULL;
    return qd_side_hasher_finish(stage->hasher);
}

void qd_stage_free(qd_stage *stage) {
    if (!stage)
        return;
    if (stage->file)
        close_file(stage);
    qd_path_remove(stage->root);
    json_decref(stage->files);
    free(stage->buffer);
    free(stage->path);
    free(stage->folder);
    free(stage->root);
    free(stage);
}

/* Makes each folder that `target` names after its first `existing` bytes. */
static bool make_folders(char *target, size_t existing, qd_error *err) {
    bool ok = true;
    for (char *slash = target + existing; ok && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        ok = mkdir(target, 0700) == 0 || errno == EEXIST ||
             qd_fail_errno(err, "Cannot make the folder %s", qd_path_name(target));
        *slash = '/';
    }
    return ok;
}

/* Checks that `path` can be a file, makes its folder, and returns where it goes. */
static char *make_room(const qd_stage *stage, const char *path, qd_error *err) {
    if (!qd_relative_path_check(path, err))
        return NULL;
    char *target = qd_format("%s/%s", stage->folder, path);
    bool is_new = !qd_stage_find(stage, path);
    bool clashes = is_new && qd_path_exists(target);
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));)
        clashes |= json_object_getn(stage->files, path, (size_t)(slash - path)) != NULL;

    if (clashes)
        qd_error_set(err, QD_INVALID, "'%s' uses one name for a file and a folder. Rename one.",
                     path);
    else if (is_new && json_object_size(stage->files) >= QD_MAX_FILES)
        qd_error_set(err, QD_TOO_LARGE,
                     "The upload is over the limit of %d files. Send only the model's folder.",
                     QD_MAX_FILES);
    else if (make_folders(target, strlen(stage->folder), err))
        return target;
    free(target);
    return NULL;
}

static void note_copy(json_t *files, const char *path, const json_t *file) {
    json_object_set_new(
        files, path,
        json_pack("{ss sI ss ss*}", "path", path, "bytes", qd_json_integer(file, "bytes"), "sha256",
                  qd_json_string(file, "sha256"), "refusal", qd_json_string(file, "refusal")));
}

bool qd_stage_begin(qd_stage *stage, const char *path, qd_error *err) {
    QD_AUTOFREE char *target = make_room(stage, path, err);
    free(stage->path);
    stage->path = qd_format("%s", path);
    stage->bytes = stage->sent = 0;
    if (!target)
        return false;
    unlink(target); /* an earlier file of this path may have other links */
    int descriptor = open(target, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    stage->file = descriptor < 0 ? NULL : fdopen(descriptor, "w");
    if (!stage->file)
        return qd_fail_errno(err, "Cannot create %s", path);
    if (!stage->buffer)
        stage->buffer = QD_NEW(char, WRITE_BYTES);
    setvbuf(stage->file, stage->buffer, _IOFBF, WRITE_BYTES);
    stage->hasher = qd_side_hasher_new();
    return true;
}

void qd_stage_write(qd_stage *stage, const void *bytes, size_t size) {
    qd_side_hasher_add(stage->hasher, bytes, size);
    if (size && !stage->failure && fwrite(bytes, 1, size, stage->file) != size)
        stage->failure = errno;
    stage->bytes += (json_int_t)size;
    if (stage->bytes - stage->sent > BATCH_BYTES)
        send_to_disk(stage, BATCH_BYTES);
}

bool qd_stage_end(qd_stage *stage, qd_error *err) {
    if (fflush(stage->file) != 0 && !stage->failure)
        stage->failure = errno;
    send_to_disk(stage, stage->bytes - stage->sent);
    qd_digest digest = close_file(stage);
    errno = stage->failure;
    if (stage->failure)
        return qd_fail_errno(err, "Cannot write %s", stage->path);
    json_auto_t *file = json_pack("{sI ss}", "bytes", stage->bytes, "sha256", digest.hex);
    note_copy(stage->files, stage->path, file);
    return true;
}

bool qd_stage_stand_in(qd_stage *stage, const char *path, const char *refusal, qd_error *err) {
    if (!qd_stage_begin(stage, path, err) || !qd_stage_end(stage, err))
        return false;
    json_object_set_new(json_object_get(stage->files, path), "refusal", json_string(refusal));
    return true;
}

/* Each fsync costs the disk a flush of some milliseconds. One syncfs serves any number of files,
 * but also waits for whatever others have written, so it is kept for large numbers. */
bool qd_stage_sync(const qd_stage *stage, qd_error *err) {
    enum { MANY_FILES = 256 };
    bool at_once = json_object_size(stage->files) >= MANY_FILES;
    const char *path;
    const json_t *entry;
    json_object_foreach (stage->files, path, entry) {
        QD_AUTOFREE char *target = qd_format("%s/%s", stage->folder, path);
        int file = open(target, O_RDONLY | O_CLOEXEC);
        bool ok = (file >= 0 && (at_once ? syncfs(file) : fsync(file)) == 0) ||
                  qd_fail_errno(err, "Cannot write %s", path);
        if (file >= 0)
            close(file);
        if (!ok || at_once)
            return ok;
    }
    return true;
}

bool qd_stage_link(qd_stage *stage, const char *path, const char *source, const json_t *file,
                   qd_error *err) {
    QD_AUTOFREE char *target = make_room(stage, path, err);
    if (!target)
        return false;
    if (strcmp(source, target) == 0) /* tar was given the same file twice */
        return true;
    unlink(target);
    if (link(source, target) != 0)
        return qd_fail_errno(err, "Cannot link %s", path);
    note_copy(stage->files, path, file);
    return true;
}

qd_stage *qd_stage_select(const qd_store *store, const qd_stage *stage, json_t *paths,
                          qd_error *err) {
    qd_stage *selected = qd_stage_new(store, err);
    const char *path;
    const json_t *value;
    json_object_foreach (selected ? paths : NULL, path, value) {
        const json_t *file = qd_stage_find(stage, path);
        const char *refusal = qd_json_string(file, "refusal");
        QD_AUTOFREE char *source = qd_format("%s/%s", stage->folder, path);
        if (refusal ? qd_fail(err, QD_INVALID, "%s", refusal)
                    : qd_stage_link(selected, path, source, file, err))
            continue;
        qd_stage_free(selected);
        return NULL;
    }
    return selected;
}

const json_t *qd_stage_find(const qd_stage *stage, const char *path) {
    return json_object_get(stage->files, path);
}

void qd_stage_descend(qd_stage *stage) {
    const char *first = json_object_iter_key(json_object_iter(stage->files));
    if (!first)
        return;
    size_t shared = strlen(first);
    const char *path;
    const json_t *file;
    json_object_foreach (stage->files, path, file)
        while (shared && (first[shared - 1] != '/' || strncmp(path, first, shared) != 0))
            shared--;

    json_t *files = json_object();
    json_object_foreach (stage->files, path, file)
        note_copy(files, path + shared, file);
    char *folder = qd_format("%s/%.*s", stage->folder, (int)shared, first);
    free(stage->folder);
    json_decref(stage->files);
    stage->folder = folder;
    stage->files = files;
}

const char *qd_stage_folder(const qd_stage *stage) {
    return stage->folder;
}

json_t *qd_stage_files(const qd_stage *stage) {
    json_t *files = json_array();
    const char *path;
    json_t *file;
    json_object_foreach (stage->files, path, file)
        json_array_append(files, file);
    return files;
}
