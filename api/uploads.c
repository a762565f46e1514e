/* Uploads. A body streams into a stage, is checked there, and only then is published. */
#include <string.h>

#include "api/routes.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/store/objects.h"
#include "core/store/unpack.h"
#include "core/text/corpus.h"

static const char corpus_file[] = "corpus";

struct qd_upload {
    qd_stage *stage;
    qd_unpacker *unpacker; /* NULL where the body is one file */
};

static bool open_upload(qd_request *request, qd_error *err) {
    const char *type = qd_request_header(request, "Content-Type");
    if (type && strcasestr(type, "multipart/"))
        return qd_fail(err, QD_INVALID,
                       "The body is a multipart form. Send the file itself: curl -T FILE URL");
    if (qd_request_header(request, "Content-Range"))
        return qd_fail(err, QD_MALFORMED, "An upload cannot be sent in ranges. Send all of it.");
    if (!qd_object_check_name(request->store, request->kind, request->name, err))
        return false;
    request->upload = QD_NEW(qd_upload, 1);
    request->upload->stage = qd_stage_new(request->store, err);
    return request->upload->stage != NULL;
}

bool qd_open_archive(qd_request *request, qd_error *err) {
    if (!open_upload(request, err))
        return false;
    request->upload->unpacker = qd_unpacker_new(request->upload->stage, err);
    return request->upload->unpacker != NULL;
}

bool qd_open_file(qd_request *request, qd_error *err) {
    return open_upload(request, err) &&
           qd_stage_begin(request->upload->stage, request->path ? request->path : corpus_file, err);
}

bool qd_upload_add(qd_upload *upload, const void *bytes, size_t size, qd_error *err) {
    if (upload->unpacker)
        return qd_unpacker_add(upload->unpacker, bytes, size, err);
    qd_stage_write(upload->stage, bytes, size);
    return true;
}

void qd_upload_free(qd_upload *upload) {
    if (!upload)
        return;
    qd_unpacker_free(upload->unpacker);
    qd_stage_free(upload->stage);
    free(upload);
}

static json_t *describe_stage(const qd_request *request, const json_t *details) {
    json_auto_t *files = qd_stage_files(request->upload->stage);
    return qd_object_describe(request->kind, request->name, files, details);
}

static bool publish(qd_request *request, const json_t *details, qd_error *err) {
    if (!qd_stage_sync(request->upload->stage, err))
        return false;
    json_auto_t *record = describe_stage(request, details);
    bool created;
    json_t *stored = qd_object_publish(request->store, record,
                                       qd_stage_folder(request->upload->stage), &created, err);
    return qd_reply_json(request, created ? MHD_HTTP_CREATED : MHD_HTTP_OK, stored);
}

static bool publish_checkpoint(qd_request *request, qd_error *err) {
    qd_stage *stage = request->upload->stage;
    qd_stage_descend(stage);
    /* A repeat or a clash is known from the hashes, without the slow check. */
    json_auto_t *record = describe_stage(request, NULL);
    json_t *stored;
    if (!qd_object_match(request->store, record, &stored, err) || stored)
        return qd_reply_json(request, MHD_HTTP_OK, stored);
    json_auto_t *description = request->config->inspect_checkpoint(qd_stage_folder(stage), err);
    return description && publish(request, description, err);
}

bool qd_put_checkpoint(qd_request *request, qd_error *err) {
    return qd_unpacker_finish(request->upload->unpacker, err) && publish_checkpoint(request, err);
}

bool qd_put_file(qd_request *request, qd_error *err) {
    if (!qd_stage_end(request->upload->stage, err) || !qd_stage_sync(request->upload->stage, err))
        return false;
    bool created;
    json_t *file =
        qd_draft_add(request->store, request->name, request->upload->stage, &created, err);
    return qd_reply_json(request, created ? MHD_HTTP_CREATED : MHD_HTTP_OK, file);
}

bool qd_seal_checkpoint(qd_request *request, qd_error *err) {
    if (!open_upload(request, err) ||
        !qd_draft_stage(request->store, request->name, request->upload->stage, err))
        return false;
    json_auto_t *files = qd_stage_files(request->upload->stage);
    if (json_array_size(files))
        return publish_checkpoint(request, err);
    return qd_get_object(request, err) ||
           qd_fail(err, QD_NOT_FOUND,
                   "'%s' has no files to seal. PUT each to /v1/checkpoints/%s/files/{path} first.",
                   request->name, request->name);
}

bool qd_put_corpus(qd_request *request, qd_error *err) {
    qd_stage *stage = request->upload->stage;
    if (!qd_stage_end(stage, err))
        return false;
    QD_AUTOFREE char *path = qd_format("%s/%s", qd_stage_folder(stage), corpus_file);
    json_auto_t *description =
        qd_corpus_describe(path, qd_json_string(request->query, "format"), NULL, err);
    return description && publish(request, description, err);
}
