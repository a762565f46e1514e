/* Uploads in one request: the body is the file itself, or a multipart form of files. */
#include <fnmatch.h>
#include <string.h>

#include "api/intake.h"
#include "api/routes.h"
#include "core/base/json.h"
#include "core/base/labels.h"
#include "core/base/memory.h"

enum { FORM_BUFFER_BYTES = 64 << 10 };

typedef struct {
    qd_body body;
    qd_intake *intake;
    /* Only for a form. */
    struct MHD_PostProcessor *form;
    char *file_name; /* of its current part */
    bool has_bytes;  /* that part */
    qd_error *err;
} upload;

json_t *qd_upload_target(const char *kind, const char *name, const json_t *options, qd_error *err) {
    json_auto_t *target = json_pack("{ss ss}", "kind", kind, "name", name);
    json_object_update_missing(target, (json_t *)options);
    const char *text = qd_json_string(options, "labels");
    if (text && json_object_set_new(target, "details",
                                    json_pack("{so}", "labels", qd_labels_parse(text, false, err))))
        return NULL;
    return json_incref(target);
}

static bool is_archive(const char *file_name) {
    static const char *const patterns[] = {"-", "*.tar", "*.tar.*", "*.tgz", "*.tzst", "*.zip"};
    for (size_t i = 0; i < QD_COUNT(patterns); i++)
        if (fnmatch(patterns[i], file_name, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

static enum MHD_Result take_part(void *context, enum MHD_ValueKind kind, const char *key,
                                 const char *file_name, const char *type, const char *encoding,
                                 const char *bytes, uint64_t offset, size_t size) {
    (void)kind, (void)type, (void)encoding;
    upload *self = context;
    if (!file_name)
        return qd_fail(
            self->err, QD_INVALID,
            "The form's field '%.100s' is not a file. Send files with -F file=@FILE, and "
            "options in the query.",
            key ? key : "");
    if (!offset &&
        (!self->file_name || self->has_bytes || strcmp(file_name, self->file_name) != 0)) {
        free(self->file_name);
        self->file_name = qd_format("%s", file_name);
        bool one_of_many = qd_intake_takes_folder(self->intake) && !is_archive(file_name);
        if (!qd_intake_begin(self->intake, one_of_many ? file_name : NULL, self->err))
            return MHD_NO;
    }
    self->has_bytes = offset || size;
    return qd_intake_add(self->intake, bytes, size, self->err) ? MHD_YES : MHD_NO;
}

static bool refuse_form(qd_error *err) {
    return qd_fail(err, QD_MALFORMED,
                   "The multipart form is broken or cut short. Send it again, or send the file "
                   "itself: curl -T FILE URL");
}

static bool add(qd_body *body, const void *bytes, size_t size, qd_error *err) {
    upload *self = (upload *)body;
    if (!self->form)
        return qd_intake_add(self->intake, bytes, size, err);
    self->err = err;
    refuse_form(err); /* unless a part has more to say */
    return MHD_post_process(self->form, bytes, size) == MHD_YES;
}

static bool close_form(upload *self) {
    bool whole = !self->form || MHD_destroy_post_processor(self->form) == MHD_YES;
    self->form = NULL;
    return whole;
}

static void release(qd_body *body) {
    upload *self = (upload *)body;
    close_form(self);
    qd_intake_free(self->intake);
    free(self->file_name);
    free(self);
}

static upload *open_intake(qd_request *request, qd_error *err) {
    json_auto_t *target = qd_upload_target(request->kind, request->name, request->query, err);
    if (!target)
        return NULL;
    if (request->path)
        json_object_set_new(target, "path", json_string(request->path));
    upload *self = QD_NEW(upload, 1);
    *self = (upload){{add, release}, qd_intake_new(request->config, target, err)};
    request->upload = &self->body;
    return self->intake ? self : NULL;
}

bool qd_open_upload(qd_request *request, qd_error *err) {
    if (qd_request_header(request, "Content-Range"))
        return qd_fail(err, QD_MALFORMED,
                       "This upload cannot be sent in ranges. Send all of it, or use /v1/uploads.");
    upload *self = open_intake(request, err);
    const char *type = qd_request_header(request, "Content-Type");
    if (!self || !type || strncasecmp(type, "multipart/", 10) != 0)
        return self && qd_intake_begin(self->intake, NULL, err);
    /* Before 0.9.76, libmicrohttpd mishandles a boundary of under two characters. */
    const char *boundary = strstr(type, "boundary=");
    if (boundary && strlen(boundary) >= strlen("boundary=") + 4)
        self->form =
            MHD_create_post_processor(request->connection, FORM_BUFFER_BYTES, take_part, self);
    return self->form || refuse_form(err);
}

bool qd_finish_upload(qd_request *request, qd_error *err) {
    upload *self = (upload *)request->upload;
    if (!close_form(self))
        return refuse_form(err);
    bool created;
    json_t *stored = qd_intake_finish(self->intake, &created, err);
    return qd_reply_json(request, created ? MHD_HTTP_CREATED : MHD_HTTP_OK, stored);
}

bool qd_seal_checkpoint(qd_request *request, qd_error *err) {
    upload *self = open_intake(request, err);
    bool any;
    if (!self || !qd_intake_take_draft(self->intake, &any, err))
        return false;
    if (any)
        return qd_finish_upload(request, err);
    return qd_get_object(request, err) ||
           qd_fail(err, QD_NOT_FOUND,
                   "'%s' has no files to seal. PUT each to /v1/checkpoints/%s/files/{path} first.",
                   request->name, request->name);
}
