#include "server/remote/s3_destination.h"

#include <fnmatch.h>
#include <string.h>

#include "core/base/clock.h"
#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"

enum { CHECK_SECONDS = 5 };

static bool refuse(const char *path, qd_error *err) {
    return qd_fail(err, QD_CONFLICT,
                   "The destination already holds %.300s, which is not this artifact's. Publishing "
                   "replaces nothing, so name another prefix, or empty this one.",
                   path);
}

/* Whether a loader that is pointed at the prefix would take this file as part of the model. */
static bool is_loaded(const char *path) {
    static const char *const patterns[] = {
        "quantd.json",   "config.json",    "adapter_config.json", "generation_config.json",
        "*.safetensors", "*.index.json",   "pytorch_model*.bin",  "*.gguf",
        "tokenizer*",    "chat_template.*"};
    for (size_t i = 0; i < QD_COUNT(patterns); i++)
        if (fnmatch(patterns[i], path, 0) == 0)
            return true;
    return false;
}

static qd_attempt_result start_hash(void *context, const qd_response *response, qd_error *err) {
    (void)response, (void)err;
    qd_hasher **hasher = context;
    qd_hasher_finish(*hasher);
    *hasher = qd_hasher_new();
    return QD_ATTEMPT_OK;
}

static bool add_to_hash(void *context, const void *bytes, size_t size, qd_error *err) {
    (void)err;
    qd_hasher_add(*(qd_hasher **)context, bytes, size);
    return true;
}

bool qd_s3_compare(qd_session *session, const qd_s3_place *place, const json_t *file,
                   qd_error *err) {
    const char *path = qd_json_string(file, "path");
    QD_AUTOFREE char *url = qd_s3_url(place, path);
    QD_RESPONSE response = {0};
    if (!qd_http_send(session, &(qd_http_request){"HEAD", url, &place->service}, &response, err))
        return qd_fail_within(err, "The destination's %s must be read, to compare it", path);
    const char *noted = qd_response_header(&response, QD_S3_HASH_HEADER);
    if (*noted)
        return qd_json_is(file, "sha256", noted) || refuse(path, err);
    /* Another tool put it there, or the store keeps no metadata. */
    qd_hasher *hasher = qd_hasher_new();
    qd_sink sink = {.begin = start_hash, .write = add_to_hash, .context = &hasher};
    bool ok = qd_http_send(session, &(qd_http_request){"GET", url, &place->service, .sink = &sink},
                           &response, err);
    qd_digest digest = qd_hasher_finish(hasher);
    return ok && (qd_json_is(file, "sha256", digest.hex) || refuse(path, err));
}

/* Lists only the folders that the artifact has, since a bucket's top may have millions below it. */
static json_t *list_folders(qd_session *session, const qd_s3_place *place, const json_t *files,
                            qd_error *err) {
    json_auto_t *folders = json_pack("{sn}", "");
    json_auto_t *listing = json_object();
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *path = qd_json_string(json_array_get(files, i), "path");
        json_object_setn(folders, path, (size_t)(qd_path_name(path) - path), json_null());
    }
    const char *folder;
    const json_t *value;
    json_object_foreach (folders, folder, value)
        if (!qd_s3_list(session, place, folder, listing, err)) {
            qd_error_prefix(err, "The destination must be listed, so that nothing is replaced");
            return NULL;
        }
    return json_incref(listing);
}

json_t *qd_s3_list_present(qd_session *session, const qd_s3_place *place, const json_t *files,
                           qd_error *err) {
    json_auto_t *listing = list_folders(session, place, files, err);
    json_auto_t *present = listing ? json_object() : NULL;
    const char *path;
    json_t *entry, *file;
    json_object_foreach (listing, path, entry) {
        file = qd_json_find(files, "path", path);
        bool clashes = file ? qd_json_integer(file, "bytes") != qd_json_integer(entry, "bytes")
                            : (!strchr(path, '/') && is_loaded(path)) ||
                                  (!files && strcmp(path, "README.md") == 0); /* each has a card */
        if (clashes) {
            refuse(path, err);
            return NULL;
        }
        if (file)
            json_object_set(present, path, file);
    }
    json_object_foreach (present, path, file)
        if (!qd_s3_compare(session, place, file, err))
            return NULL;
    return json_incref(present);
}

static bool until_deadline(void *deadline, int64_t done, int64_t total) {
    (void)done, (void)total;
    return qd_seconds_now() < *(const double *)deadline;
}

bool qd_remote_check_destination(const qd_remote *remote, const char *destination,
                                 const json_t *files, qd_error *err) {
    double deadline = qd_seconds_now() + CHECK_SECONDS;
    QD_SESSION session = {remote, {until_deadline, &deadline}, .once_within = CHECK_SECONDS};
    QD_S3_PLACE place = {0};
    if (!qd_s3_locate_destination(&place, remote, destination, err))
        return false;
    json_auto_t *present = qd_s3_list_present(&session, &place, files, err);
    if (present || session.stopped || session.may_pass)
        return true;
    if (err->code == QD_REMOTE) /* sending the request again would not help */
        err->code = QD_INVALID;
    return false;
}
