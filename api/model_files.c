/* Tells a client that has no copy of the list, such as the page, which of a folder's files to send.
 * The choice depends on what some of them say, so the client asks again with those. */
#include "core/base/model_files.h"

#include "api/routes.h"
#include "core/base/json.h"
#include "core/base/json_limits.h"
#include "core/base/memory.h"

enum { MAX_BODY_MIB = 64 }; /* an index of shards can be far over the usual limit */

typedef struct {
    qd_body body;
    qd_text text;
} question;

static bool add(qd_body *body, const void *bytes, size_t size, qd_error *err) {
    question *self = (question *)body;
    if (self->text.size + size > MAX_BODY_MIB << 20)
        return qd_fail(err, QD_TOO_LARGE,
                       "The body is over this request's limit of %d MiB. List only the model's "
                       "own folder.",
                       MAX_BODY_MIB);
    qd_text_add(&self->text, (qd_view){bytes, size});
    return true;
}

static void release(qd_body *body) {
    free(((question *)body)->text.bytes);
    free(body);
}

bool qd_open_model_files(qd_request *request, qd_error *err) {
    (void)err;
    request->upload = &QD_NEW(question, 1)->body;
    *request->upload = (qd_body){.add = add, .release = release};
    return true;
}

static json_t *parse(qd_view text, qd_error *err) {
    if (qd_json_count(text) > QD_JSON_SETTINGS) {
        qd_error_set(err, QD_TOO_LARGE,
                     "The body is over the limit of %d values. List only the model's own folder.",
                     QD_JSON_SETTINGS);
        return NULL;
    }
    json_t *body = qd_json_parse(text.bytes, text.size, 0, "The body", err);
    if (!body)
        err->code = QD_MALFORMED;
    return body;
}

typedef struct {
    json_t *texts, *unread;
} reading;

/* A text that was not sent counts as empty for now, so that one answer can ask for several. */
static char *read_sent(void *context, const char *path, qd_error *err) {
    (void)err;
    const reading *self = context;
    const char *text = qd_json_string(self->texts, path);
    if (!text)
        json_array_append_new(self->unread, json_string(path));
    return qd_format("%s", text ? text : "");
}

bool qd_choose_model_files(qd_request *request, qd_error *err) {
    json_auto_t *body = parse(qd_text_view(&((question *)request->upload)->text), err);
    if (!body)
        return false;
    json_auto_t *listing = json_object();
    json_auto_t *unread = json_array();
    reading sent = {.unread = unread};
    json_t *paths = NULL, *value;
    bool ok = json_unpack(body, "{so s?o !}", "paths", &paths, "texts", &sent.texts) == 0 &&
              json_is_array(paths) && (!sent.texts || json_is_object(sent.texts));
    size_t i;
    const char *path;
    json_array_foreach (paths, i, value)
        ok &= json_object_set(listing, json_string_value(value), json_true()) == 0;
    json_object_foreach (sent.texts, path, value)
        ok &= json_is_string(value);
    if (!ok)
        return qd_fail(err, QD_INVALID,
                       "Send \"paths\", a list of the folder's files, and perhaps \"texts\", an "
                       "object with the text of some of them.");
    qd_model_files files;
    if (!qd_model_files_choose(&files, listing, read_sent, &sent, err))
        return false;
    json_t *kept = json_array();
    json_object_foreach (files.kept, path, value)
        json_array_append_new(kept, json_string(path));
    json_t *answer =
        json_pack("{sO so sO}", "unread", unread, "kept", kept, "left_out", files.left_out);
    qd_model_files_free(&files);
    return qd_reply_json(request, MHD_HTTP_OK, answer);
}
