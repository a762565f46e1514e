#include "core/worker/provenance.h"

#include <string.h>
#include <sys/stat.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/base/model_files.h"
#include "core/base/thread.h"
#include "core/plan/options.h"

struct qd_provenance {
    const char *folder;
    const json_t *inputs;
    json_t *settings; /* texts, by an option's path or an input's role */
    json_t *files;    /* hashes, by their paths in the folder; NULL until they are verified */
    void (*fault)(const qd_error *err);
    qd_thread thread;
    pthread_mutex_t lock; /* for waiting on the thread */
};

typedef struct {
    const char *folder;
    json_t *hashes; /* by path */
    json_t *read;   /* by inode, since one corpus may be two inputs */
} hashing;

/* The hash of a file in the job's folder, which is read only once. Borrowed. */
static json_t *hash_of(const hashing *all, const char *relative, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/%s", all->folder, relative);
    struct stat status = {0};
    stat(path, &status); /* a failure shows in the reading */
    QD_AUTOFREE char *inode =
        qd_format("%ju %ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    qd_digest digest;
    if (!json_object_get(all->read, inode) && qd_file_hash(path, &digest, &(int64_t){0}, err))
        json_object_set_new(all->read, inode, json_string(digest.hex));
    json_t *hash = json_object_get(all->read, inode);
    json_object_set(all->hashes, relative, hash);
    return hash;
}

static bool verify_file(const hashing *all, const char *role, const json_t *input,
                        const json_t *file, qd_error *err) {
    const char *kind = qd_json_string(input, "kind"), *name = qd_json_string(input, "name");
    const char *path = qd_json_string(file, "path");
    bool corpus = qd_json_is(input, "kind", "corpus");
    QD_AUTOFREE char *relative =
        corpus ? qd_format("inputs/%s", role) : qd_format("inputs/%s/%s", role, path);
    const json_t *hash = hash_of(all, relative, err);
    if (!hash || json_equal(hash, json_object_get(file, "sha256")))
        return hash;
    QD_AUTOFREE char *what = corpus ? qd_format("file") : qd_format("file %.300s", path);
    return qd_fail(err, QD_DAMAGED,
                   "The stored %s of the %s '%s' is damaged: it no longer has the hash that it was "
                   "stored with. %s",
                   what, kind, name,
                   qd_json_is(input, "kind", "artifact")
                       ? "Delete the artifact, and make it again."
                       : "Upload it again under the same name, and retry the job.");
}

static bool verify_stored(const hashing *all, const json_t *inputs, json_int_t largest,
                          qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/inputs.json", all->folder);
    json_auto_t *listing = qd_path_exists(path) ? qd_json_load(path, 0, err) : json_object();
    const char *role;
    const json_t *files, *file;
    size_t i;
    json_object_foreach (listing, role, files)
        json_array_foreach (files, i, file)
            if (qd_json_integer(file, "bytes") <= largest &&
                !verify_file(all, role, json_object_get(inputs, role), file, err))
                return false;
    return listing != NULL;
}

bool qd_inputs_verify(const char *folder, const json_t *inputs, json_int_t largest, qd_error *err) {
    json_auto_t *read = json_object();
    return verify_stored(&(hashing){.folder = folder, .read = read}, inputs, largest, err);
}

/* The prior is another job's diagnostics, which may grow while the prior stays the same. */
static bool hash_input(void *all, const char *relative, qd_error *err) {
    const char *slash = strchr(relative, '/');
    QD_AUTOFREE char *path = qd_format("inputs/%s", relative);
    bool matters = slash ? qd_model_file_may_matter(slash + 1) : strcmp(relative, "prior") != 0;
    return !matters || hash_of(all, path, err);
}

/* Drops the keys that are `start` and then the role of an input that only an evaluation reads. */
static void drop_evaluation_inputs(json_t *object, const char *start) {
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe (object, next, key, value)
        if (strncmp(key, start, strlen(start)) == 0 && qd_is_evaluation_role(key + strlen(start)))
            json_object_del(object, key);
}

static bool hash_files(qd_provenance *self, qd_error *err) {
    QD_AUTOFREE char *inputs = qd_format("%s/inputs", self->folder);
    json_auto_t *read = json_object();
    self->files = json_object();
    hashing all = {.folder = self->folder, .hashes = self->files, .read = read};
    bool ok = verify_stored(&all, self->inputs, INT64_MAX, err) &&
              qd_folder_walk(inputs, hash_input, &all, err);
    drop_evaluation_inputs(self->files, "inputs/");
    return ok;
}

/* Options that change no result are left out. So is the evaluation, whose saved work is named for
 * all that it depends on. */
static json_t *settings_of(const qd_job_options *options, const json_t *inputs, qd_error *err) {
    json_auto_t *request = qd_job_options_request(options);
    qd_job_request_drop_metadata(request);
    json_object_del(request, "evaluation");
    QD_JOB_OPTIONS kept = {0};
    if (!qd_job_options_read(&kept, request, err))
        return NULL;
    json_t *settings = json_copy(kept.json), *value;
    json_object_update(settings, (json_t *)inputs);
    drop_evaluation_inputs(settings, "");
    const char *key;
    json_object_foreach (settings, key, value) {
        QD_AUTOFREE char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_SORT_KEYS);
        json_object_set_new(settings, key, json_string(text));
    }
    return settings;
}

/* A key of `these` that has another value in `those`, or NULL. */
static const char *first_change(json_t *these, const json_t *those) {
    const char *key;
    const json_t *value;
    json_object_foreach (these, key, value)
        if (!json_equal(value, json_object_get(those, key)))
            return key;
    return NULL;
}

static bool check_unchanged(json_t *now, json_t *before, qd_error *err) {
    const char *changed = first_change(now, before);
    changed = changed ? changed : first_change(before, now);
    return !changed || qd_fail(err, QD_CONFLICT,
                               "%.300s has changed since the work in this job's folder was done. "
                               "Put it back, or start a new job.",
                               changed);
}

/* An estimate leaves a device's rates in work/. */
static bool is_no_work(void *context, const char *relative, qd_error *err) {
    (void)context, (void)err;
    return strncmp(relative, "rates-", 6) == 0;
}

static bool has(const qd_provenance *self, const char *name) {
    QD_AUTOFREE char *path = qd_format("%s/%s", self->folder, name);
    return qd_path_exists(path);
}

static bool has_files(const qd_provenance *self, const char *name) {
    QD_AUTOFREE char *folder = qd_format("%s/%s", self->folder, name);
    return has(self, name) && !qd_folder_walk(folder, is_no_work, NULL, &(qd_error){0});
}

static void discard(const qd_provenance *self, const char *name) {
    QD_AUTOFREE char *path = qd_format("%s/%s", self->folder, name);
    qd_path_remove(path);
}

/* Nobody knows what such work was made from. An artifact that was announced is final. */
static bool discard_unverified(const qd_provenance *self, qd_error *err) {
    if (!has(self, "events.jsonl"))
        return qd_fail(
            err, QD_CONFLICT,
            "This job's folder has a work/, artifact/ or diagnostics.json that no worker "
            "wrote. Move it away.");
    discard(self, "work");
    if (!has(self, "artifact.json")) {
        discard(self, "artifact");
        discard(self, "diagnostics.json");
    }
    return true;
}

static bool check_work(qd_provenance *self, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/terms.json", self->folder);
    bool begun =
        has(self, "diagnostics.json") || has_files(self, "work") || has_files(self, "artifact");
    json_auto_t *before =
        begun && qd_path_exists(path) ? qd_json_load(path, 0, err) : json_object();
    if (!before)
        return false;
    if (json_object_get(before, "files"))
        return check_unchanged(self->settings, json_object_get(before, "settings"), err) &&
               hash_files(self, err) &&
               check_unchanged(self->files, json_object_get(before, "files"), err);
    qd_path_remove(path);
    return !begun || discard_unverified(self, err);
}

qd_provenance *qd_provenance_open(const char *folder, const qd_job_options *options,
                                  const json_t *inputs, qd_error *err) {
    qd_provenance *self = QD_NEW(qd_provenance, 1);
    *self = (qd_provenance){.folder = folder,
                            .inputs = inputs,
                            .settings = settings_of(options, inputs, err),
                            .lock = PTHREAD_MUTEX_INITIALIZER};
    if (self->settings && check_work(self, err))
        return self;
    qd_provenance_free(self);
    return NULL;
}

static bool save(const qd_provenance *self, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/terms.json", self->folder);
    json_auto_t *both = json_pack("{s:O, s:O}", "settings", self->settings, "files", self->files);
    return qd_json_save(path, both, err);
}

static void *verify(void *context) {
    qd_provenance *self = context;
    qd_error err;
    if (!hash_files(self, &err) || !save(self, &err))
        self->fault(&err);
    return NULL;
}

void qd_provenance_verify(qd_provenance *self, void (*fault)(const qd_error *err)) {
    self->fault = fault;
    if (!self->files)
        qd_thread_start(&self->thread, verify, self);
}

void qd_provenance_await(qd_provenance *self) {
    if (!self)
        return;
    pthread_mutex_lock(&self->lock);
    qd_thread_wait(&self->thread);
    pthread_mutex_unlock(&self->lock);
}

void qd_provenance_free(qd_provenance *self) {
    if (!self)
        return;
    qd_provenance_await(self);
    json_decref(self->settings);
    json_decref(self->files);
    free(self);
}
