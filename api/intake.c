#include "api/intake.h"

#include <string.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/base/model_files.h"
#include "core/store/names.h"
#include "core/store/objects.h"
#include "core/store/unpack.h"

struct qd_intake {
    const qd_api_config *config;
    json_t *target;
    qd_stage *stage;
    qd_stage *arrived; /* all of a folder, once `stage` has only the model's files */
    json_t *left_out;
    qd_unpacker *unpacker;
    qd_hasher *archive_hasher; /* where an archive's hash is to be checked */
    qd_digest archive_hash;
    bool begun, writing;
};

static const char *text_of(const qd_intake *intake, const char *key) {
    return qd_json_string(intake->target, key);
}

static bool is_corpus(const qd_intake *intake) {
    return qd_json_is(intake->target, "kind", "corpus");
}

bool qd_intake_takes_folder(const qd_intake *intake) {
    return !is_corpus(intake) && !text_of(intake, "path");
}

/* Where the one body goes, unless it is an archive. */
static const char *only_file(const qd_intake *intake) {
    return is_corpus(intake) ? "corpus" : text_of(intake, "path");
}

static bool check_target(const qd_intake *intake, qd_error *err) {
    const char *hash = text_of(intake, "sha256"), *name = text_of(intake, "name");
    if (hash && (strlen(hash) != 64 || strspn(hash, "0123456789abcdefABCDEF") != 64))
        return qd_fail(err, QD_INVALID,
                       "'sha256' must be 64 hex digits, as sha256sum prints them.");
    if (text_of(intake, "path") && !qd_relative_path_check(text_of(intake, "path"), err))
        return false;
    return !name || qd_object_check_name(intake->config->store, text_of(intake, "kind"), name, err);
}

qd_intake *qd_intake_new(const qd_api_config *config, json_t *target, qd_error *err) {
    qd_intake *intake = QD_NEW(qd_intake, 1);
    *intake = (qd_intake){config, json_incref(target)};
    if (check_target(intake, err) && (intake->stage = qd_stage_new(config->store, err)))
        return intake;
    qd_intake_free(intake);
    return NULL;
}

void qd_intake_free(qd_intake *intake) {
    if (!intake)
        return;
    if (intake->archive_hasher)
        qd_hasher_finish(intake->archive_hasher);
    qd_unpacker_free(intake->unpacker);
    qd_stage_free(intake->stage);
    qd_stage_free(intake->arrived);
    json_decref(intake->left_out);
    json_decref(intake->target);
    free(intake);
}

static bool end_file(qd_intake *intake, qd_error *err) {
    bool was_writing = intake->writing;
    intake->writing = false;
    return !was_writing || qd_stage_end(intake->stage, err);
}

bool qd_intake_begin(qd_intake *intake, const char *path, qd_error *err) {
    if (intake->begun && (!path || intake->unpacker))
        return qd_fail(err, QD_INVALID,
                       "Only a whole checkpoint can come as several files, and then none may be an "
                       "archive. Send one file.");
    intake->begun = true;
    if (path || only_file(intake))
        return intake->writing =
                   end_file(intake, err) &&
                   qd_stage_begin(intake->stage, path ? path : only_file(intake), err);
    intake->archive_hasher = text_of(intake, "sha256") ? qd_hasher_new() : NULL;
    intake->unpacker = qd_unpacker_new(intake->stage, err);
    return intake->unpacker != NULL;
}

bool qd_intake_add(qd_intake *intake, const void *bytes, size_t size, qd_error *err) {
    if (intake->archive_hasher)
        qd_hasher_add(intake->archive_hasher, bytes, size);
    if (intake->unpacker)
        return qd_unpacker_add(intake->unpacker, bytes, size, err);
    qd_stage_write(intake->stage, bytes, size);
    return true;
}

static bool unpack_file(qd_intake *intake, const char *source, qd_error *err) {
    enum { PIECE = 1 << 20 };
    qd_mapping file;
    bool ok = qd_mapping_open(&file, source, err) && qd_intake_begin(intake, NULL, err);
    for (size_t done = 0; ok && done < file.size; done += PIECE) {
        size_t size = file.size - done < PIECE ? file.size - done : PIECE;
        ok = qd_intake_add(intake, file.bytes + done, size, err);
        qd_mapping_evict(file.bytes + done, size);
    }
    qd_mapping_close(&file);
    return ok;
}

bool qd_intake_take(qd_intake *intake, const char *path, const char *source, const json_t *known,
                    qd_error *err) {
    path = path ? path : only_file(intake);
    if (!path)
        return unpack_file(intake, source, err);
    qd_digest digest = {0};
    int64_t size = 0;
    if (!known && !qd_file_hash(source, &digest, &size, err))
        return false;
    json_auto_t *found = json_pack("{sI ss}", "bytes", (json_int_t)size, "sha256", digest.hex);
    intake->begun = true;
    return qd_stage_link(intake->stage, path, source, known ? known : found, err);
}

bool qd_intake_take_draft(qd_intake *intake, bool *any, qd_error *err) {
    if (!qd_draft_stage(intake->config->store, text_of(intake, "name"), intake->stage, err))
        return false;
    json_auto_t *files = qd_stage_files(intake->stage);
    *any = intake->begun = json_array_size(files) > 0;
    return true;
}

static json_t *describe(const qd_intake *intake, const json_t *description) {
    json_auto_t *files = qd_stage_files(intake->stage);
    const char *name = text_of(intake, "name");
    json_t *record =
        qd_object_describe(text_of(intake, "kind"), name ? name : "", files, description);
    if (json_array_size(intake->left_out))
        json_object_set(record, "left_out", intake->left_out);
    json_object_update_missing(record, json_object_get(intake->target, "details"));
    if (!name)
        json_object_set_new(
            record, "name",
            json_sprintf("%s-%.12s", text_of(intake, "stem"), qd_json_string(record, "sha256")));
    return record;
}

static bool check_hash(qd_intake *intake, qd_error *err) {
    const char *wanted = text_of(intake, "sha256");
    if (!wanted)
        return true;
    json_auto_t *folder = only_file(intake) ? NULL : describe(intake, NULL);
    if (intake->archive_hasher)
        intake->archive_hash = qd_hasher_finish(intake->archive_hasher);
    intake->archive_hasher = NULL;
    const char *archive = intake->archive_hash.hex;
    const char *found =
        qd_json_string(folder ? folder : qd_stage_find(intake->stage, only_file(intake)), "sha256");
    return strcasecmp(wanted, found) == 0 || strcasecmp(wanted, archive) == 0 ||
           qd_fail(err, QD_INVALID,
                   "What arrived has the SHA-256 %s, not %s. Check the source, and send it again.",
                   *archive ? archive : found, wanted);
}

static json_t *publish(const qd_intake *intake, json_t *description, bool *created, qd_error *err) {
    json_auto_t *record = description ? describe(intake, description) : NULL;
    json_decref(description);
    return record && qd_stage_sync(intake->stage, err)
               ? qd_object_publish(intake->config->store, record, qd_stage_folder(intake->stage),
                                   created, err)
               : NULL;
}

static bool keep_model_files(qd_intake *intake, qd_error *err) {
    qd_model_files files;
    if (!qd_model_files_of_folder(&files, qd_stage_folder(intake->stage), err))
        return false;
    /* An import has passed over some at its source. */
    intake->left_out = json_copy(files.left_out);
    json_array_extend(intake->left_out,
                      json_object_get(json_object_get(intake->target, "details"), "left_out"));
    intake->arrived = intake->stage;
    intake->stage = qd_stage_select(intake->config->store, intake->arrived, files.kept, err);
    qd_model_files_free(&files);
    return intake->stage != NULL;
}

/* What was left out may show the cause of a fault, as pickled weights do. */
static json_t *inspect_checkpoint(const qd_intake *intake, qd_error *err) {
    json_t *description = intake->config->inspect_checkpoint(qd_stage_folder(intake->stage), err);
    if (!description && err->code == QD_INVALID && json_array_size(intake->left_out))
        json_decref(intake->config->inspect_checkpoint(qd_stage_folder(intake->arrived), err));
    return description;
}

/* A repeat or a clash is known from the hashes, without the slow check. */
static bool match(const qd_intake *intake, bool *is_repeat, qd_error *err) {
    json_auto_t *record = describe(intake, NULL);
    json_auto_t *stored = NULL;
    bool ok = qd_object_match(intake->config->store, record, &stored, err);
    *is_repeat = stored != NULL;
    return ok;
}

/* A repeat is published too, since that mends what is stored. `sha256` may be that of all that came
 * or of what is kept, and so may a stored checkpoint's, if it is from before uploads were filtered.
 */
static json_t *publish_checkpoint(qd_intake *intake, bool *created, qd_error *err) {
    qd_stage_descend(intake->stage);
    bool is_repeat, as_hashed = check_hash(intake, err);
    match(intake, &is_repeat, err);
    if (!is_repeat && !keep_model_files(intake, err))
        return NULL;
    if (!(as_hashed || check_hash(intake, err)) || !match(intake, &is_repeat, err))
        return NULL;
    return publish(intake, is_repeat ? json_object() : inspect_checkpoint(intake, err), created,
                   err);
}

json_t *qd_intake_finish(qd_intake *intake, bool *created, qd_error *err) {
    const qd_api_config *config = intake->config;
    *created = false;
    if (!intake->begun) {
        qd_error_set(err, QD_INVALID, "The form has no file. Send one: curl -F file=@FILE URL");
        return NULL;
    }
    if (!end_file(intake, err) || (intake->unpacker && !qd_unpacker_finish(intake->unpacker, err)))
        return NULL;
    if (qd_intake_takes_folder(intake))
        return publish_checkpoint(intake, created, err);
    if (!check_hash(intake, err))
        return NULL;
    if (!is_corpus(intake))
        return qd_stage_sync(intake->stage, err)
                   ? qd_draft_add(config->store, text_of(intake, "name"), intake->stage, created,
                                  err)
                   : NULL;
    QD_AUTOFREE char *path = qd_format("%s/%s", qd_stage_folder(intake->stage), only_file(intake));
    return publish(
        intake,
        config->inspect_corpus(path, text_of(intake, "format"), text_of(intake, "field"), err),
        created, err);
}
