/* Copies an artifact to S3. A big file goes in parts, so that a fault repeats one part only. */
#include <string.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "server/remote/s3.h"

enum { PART_BYTES = 16 << 20, MAX_PARTS = 10000, TIDY_SECONDS = 5 };

static const char manifest_name[] = "quantd.json";

typedef struct {
    qd_session *session;
    const qd_s3_place *place;
} upload;

static bool send_bytes(upload self, const char *method, const char *url, const void *bytes,
                       size_t size, qd_response *response, qd_error *err) {
    static const char *const headers[] = {"Content-Type: application/octet-stream", NULL};
    qd_request request = {method, url, &self.place->service, headers, bytes, size};
    return qd_http_send(self.session, &request, response, err);
}

static bool put(upload self, const char *url, const uint8_t *bytes, size_t size,
                qd_response *response, qd_error *err) {
    bool ok = send_bytes(self, "PUT", url, bytes, size, response, err);
    qd_mapping_evict(bytes, size);
    self.session->done += ok ? (int64_t)size : 0;
    return ok && qd_session_tick(self.session, err);
}

/* Has a session of its own, so that it also works after a cancel. The keys may lack the right. */
static void try_to_delete(upload self, const char *url) {
    QD_SESSION session = {self.session->remote};
    QD_RESPONSE response = {0};
    qd_request request = {"DELETE", url, &self.place->service, .once_within = TIDY_SECONDS};
    qd_http_send(&session, &request, &response, &(qd_error){0});
}

static bool put_parts(upload self, const char *url, const char *id, qd_mapping file,
                      qd_error *err) {
    size_t step = PART_BYTES * (file.size / PART_BYTES / MAX_PARTS + 1);
    QD_AUTOFREE char *parts = qd_format("%s", "");
    QD_RESPONSE response = {0};
    for (size_t at = 0, number = 1; at < file.size; at += step, number++) {
        QD_AUTOFREE char *part = qd_format("%s?partNumber=%zu&uploadId=%s", url, number, id);
        if (!put(self, part, file.bytes + at, file.size - at < step ? file.size - at : step,
                 &response, err))
            return false;
        QD_AUTOFREE char *before = parts;
        parts = qd_format("%s<Part><PartNumber>%zu</PartNumber><ETag>%.200s</ETag></Part>", before,
                          number, qd_response_header(&response, "etag"));
    }
    QD_AUTOFREE char *whole = qd_format("%s?uploadId=%s", url, id);
    QD_AUTOFREE char *xml =
        qd_format("<CompleteMultipartUpload>%s</CompleteMultipartUpload>", parts);
    if (!send_bytes(self, "POST", whole, xml, strlen(xml), &response, err))
        return false;
    /* S3 sends its 200 before it knows the outcome. */
    QD_AUTOFREE char *code = qd_s3_element(response.body, "Code");
    return strstr(response.body, "<CompleteMultipartUploadResult") ||
           qd_fail(err, QD_REMOTE, "S3 could not join the parts (%.60s). Retry the job.",
                   code ? code : "no reason given");
}

static bool put_in_parts(upload self, const char *url, qd_mapping file, qd_error *err) {
    QD_AUTOFREE char *start = qd_format("%s?uploads=", url);
    QD_RESPONSE response = {0};
    if (!send_bytes(self, "POST", start, "", 0, &response, err))
        return false;
    QD_AUTOFREE char *given = qd_s3_element(response.body, "UploadId");
    if (!given)
        return qd_fail(err, QD_REMOTE, "S3 gave no id for the upload. Check --s3-endpoint.");
    QD_AUTOFREE char *id = qd_url_encode(given, "");
    if (put_parts(self, url, id, file, err))
        return true;
    /* Parts that are left cost money, and no listing of objects shows them. */
    QD_AUTOFREE char *whole = qd_format("%s?uploadId=%s", url, id);
    try_to_delete(self, whole);
    return false;
}

static bool put_file(upload self, const json_t *file, qd_error *err) {
    QD_AUTOFREE char *source =
        qd_format("%s/%s", self.session->remote->stored_files, qd_json_string(file, "sha256"));
    QD_AUTOFREE char *url = qd_s3_url(self.place, qd_json_string(file, "path"));
    QD_RESPONSE response = {0};
    qd_mapping content;
    bool ok =
        qd_mapping_open(&content, source, err) &&
        (content.size > PART_BYTES ? put_in_parts(self, url, content, err)
                                   : put(self, url, content.bytes, content.size, &response, err));
    qd_mapping_close(&content);
    return ok || qd_fail_within(err, "%s", qd_json_string(file, "path"));
}

bool qd_remote_publish(const qd_remote *remote, const char *destination, const json_t *files,
                       qd_transfer_watcher watcher, qd_error *err) {
    QD_SESSION session = {remote, watcher};
    QD_S3_PLACE place = {0};
    if (!qd_remote_check(remote, destination, QD_DESTINATION, err) ||
        !qd_s3_locate(&place, remote, destination + strlen("s3://"), err))
        return false;
    upload self = {&session, &place};
    size_t i;
    const json_t *file, *manifest = NULL;
    json_array_foreach (files, i, file) {
        session.total += qd_json_integer(file, "bytes");
        if (qd_json_is(file, "path", manifest_name))
            manifest = file;
    }
    /* An earlier manifest would vouch for files that are being replaced. */
    QD_AUTOFREE char *earlier = qd_s3_url(&place, manifest_name);
    try_to_delete(self, earlier);
    json_array_foreach (files, i, file)
        if (file != manifest && !put_file(self, file, err))
            return false;
    return !manifest || put_file(self, manifest, err);
}
