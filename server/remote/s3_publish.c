/* Copies an artifact to S3. A big file goes in parts, so that a fault repeats one part only. */
#include <openssl/evp.h>
#include <string.h>
#include <sys/param.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "server/remote/s3_destination.h"
#include "server/remote/xml.h"

enum { PART_BYTES = 16 << 20, MAX_PARTS = 10000, TIDY_SECONDS = 5 };
enum { NOT_FOUND = 404, CONFLICT = 409, PRECONDITION_FAILED = 412, NOT_IMPLEMENTED = 501 };

/* What a request does besides carrying its body. */
enum {
    DESCRIBES = 1, /* it gives the object its metadata */
    CREATES = 2,   /* it makes the object appear */
};

typedef struct {
    qd_session *session;
    const qd_s3_place *place;
    bool unconditional; /* the store has refused If-None-Match */
    /* The file in hand. */
    const json_t *file;
    const char *url;
    qd_mapping content;
    qd_response response;
} upload;

/* Buckets with Object Lock demand it. An OpenSSL in FIPS mode has no MD5, and sends none. */
static char *checksum_header(const void *bytes, size_t size) {
    uint8_t digest[16], encoded[25];
    if (!EVP_Digest(bytes, size, digest, NULL, EVP_md5(), NULL))
        return NULL;
    EVP_EncodeBlock(encoded, digest, sizeof digest);
    return qd_format("Content-MD5: %s", (const char *)encoded);
}

static bool lacks_conditions(const qd_response *response) {
    json_auto_t *error = qd_xml_parse(response->body, response->size, "Error");
    return response->status == NOT_IMPLEMENTED ||
           strcmp(qd_xml_text(error, "Code") ?: "", "NotImplemented") == 0;
}

static bool send_bytes(upload *self, const char *method, const char *url, unsigned effects,
                       qd_mapping body, qd_error *err) {
    QD_AUTOFREE char *checksum =
        strcmp(method, "PUT") == 0 ? checksum_header(body.bytes, body.size) : NULL;
    QD_AUTOFREE char *hash =
        qd_format(QD_S3_HASH_HEADER ": %s", qd_json_string(self->file, "sha256"));
    const char *headers[5] = {"Content-Type: application/octet-stream"}, **next = headers + 1;
    if (checksum)
        *next++ = checksum;
    if (effects & DESCRIBES)
        *next++ = hash;
    if (effects & CREATES && !self->unconditional)
        *next = "If-None-Match: *"; /* someone else may have written since the listing */
    qd_http_request request = {method, url, &self->place->service, headers, body.bytes, body.size};
    if (qd_http_send(self->session, &request, &self->response, err))
        return true;
    if (!*next || !self->response.status || !lacks_conditions(&self->response))
        return false;
    self->unconditional = true;
    return send_bytes(self, method, url, effects, body, err);
}

static qd_mapping bytes_of(const char *text) {
    return (qd_mapping){(const uint8_t *)text, strlen(text)};
}

static bool put(upload *self, const char *url, unsigned effects, qd_mapping body, qd_error *err) {
    bool ok = send_bytes(self, "PUT", url, effects, body, err);
    self->session->done += ok ? (int64_t)body.size : 0;
    return ok && qd_session_tick(self->session, err);
}

static bool check_hash(const upload *self, qd_digest digest, qd_error *err) {
    return qd_json_is(self->file, "sha256", digest.hex) ||
           qd_fail(err, QD_DAMAGED,
                   "The server's copy is damaged, and is not published. Make the artifact again.");
}

/* Returns the body of the request that joins them. */
static char *put_parts(upload *self, const char *id, qd_error *err) {
    qd_mapping file = self->content;
    size_t step = PART_BYTES * (file.size / PART_BYTES / MAX_PARTS + 1);
    QD_AUTOFREE char *parts = qd_format("%s", "");
    qd_hasher *hasher = qd_hasher_new();
    bool ok = true;
    for (size_t at = 0, number = 1; ok && at < file.size; at += step, number++) {
        QD_AUTOFREE char *url = qd_format("%s?partNumber=%zu&uploadId=%s", self->url, number, id);
        qd_mapping part = {file.bytes + at, MIN(file.size - at, step)};
        qd_hasher_add(hasher, part.bytes, part.size);
        ok = put(self, url, 0, part, err);
        qd_mapping_evict(part.bytes, part.size);
        QD_AUTOFREE char *before = parts;
        parts = qd_format("%s<Part><PartNumber>%zu</PartNumber><ETag>%.200s</ETag></Part>", before,
                          number, qd_response_header(&self->response, "etag"));
    }
    qd_digest digest = qd_hasher_finish(hasher);
    return ok && check_hash(self, digest, err)
               ? qd_format("<CompleteMultipartUpload>%s</CompleteMultipartUpload>", parts)
               : NULL;
}

static json_t *answer_of(const upload *self, const char *root) {
    return qd_xml_parse(self->response.body, self->response.size, root);
}

/* S3 sends its 200 before it knows the outcome. */
static bool check_joined(const upload *self, qd_error *err) {
    json_auto_t *result = answer_of(self, "CompleteMultipartUploadResult");
    json_auto_t *error = answer_of(self, "Error");
    return result || qd_fail(err, QD_REMOTE, "S3 could not join the parts (%.60s). Retry the job.",
                             qd_xml_text(error, "Code") ?: "no reason given");
}

/* Parts that are left cost money, and no listing of objects shows them. This has a session of its
 * own, so that it also works after a cancel. The keys may lack the right. */
static void try_to_abort(const upload *self, const char *url) {
    QD_SESSION session = {self->session->remote, .once_within = TIDY_SECONDS};
    QD_RESPONSE response = {0};
    qd_http_send(&session, &(qd_http_request){"DELETE", url, &self->place->service}, &response,
                 &(qd_error){0});
}

static bool put_in_parts(upload *self, qd_error *err) {
    QD_AUTOFREE char *start = qd_format("%s?uploads=", self->url);
    if (!send_bytes(self, "POST", start, DESCRIBES, bytes_of(""), err))
        return false;
    json_auto_t *started = answer_of(self, "InitiateMultipartUploadResult");
    if (!*(qd_xml_text(started, "UploadId") ?: ""))
        return qd_fail(err, QD_REMOTE, "S3 gave no id for the upload. Check --s3-endpoint.");
    QD_AUTOFREE char *id = qd_url_encode(qd_xml_text(started, "UploadId"), "");
    QD_AUTOFREE char *whole = qd_format("%s?uploadId=%s", self->url, id);
    QD_AUTOFREE char *parts = put_parts(self, id, err);
    if (parts && send_bytes(self, "POST", whole, CREATES, bytes_of(parts), err) &&
        check_joined(self, err))
        return true;
    try_to_abort(self, whole);
    return false;
}

static bool put_whole(upload *self, qd_error *err) {
    return check_hash(self, qd_hash(self->content.bytes, self->content.size), err) &&
           put(self, self->url, DESCRIBES | CREATES, self->content, err);
}

/* The object may be there after all: from a try whose answer was lost, or from another job. */
static bool arrived_anyway(const upload *self, qd_error *err) {
    long status = self->response.status;
    qd_error fault = {0};
    if ((status == NOT_FOUND || status == CONFLICT || status == PRECONDITION_FAILED) &&
        qd_s3_compare(self->session, self->place, self->file, &fault))
        return true;
    if (fault.code == QD_CONFLICT)
        *err = fault;
    else
        qd_error_prefix(err, "%s", qd_json_string(self->file, "path"));
    return false;
}

static bool put_file(upload *self, const json_t *file, qd_error *err) {
    QD_AUTOFREE char *source =
        qd_format("%s/%s", self->session->remote->stored_files, qd_json_string(file, "sha256"));
    QD_AUTOFREE char *url = qd_s3_url(self->place, qd_json_string(file, "path"));
    self->file = file;
    self->url = url;
    bool ok = (qd_mapping_open(&self->content, source, err) &&
               (self->content.size > PART_BYTES ? put_in_parts : put_whole)(self, err)) ||
              arrived_anyway(self, err);
    qd_mapping_close(&self->content);
    qd_response_clear(&self->response);
    return ok;
}

bool qd_remote_publish(const qd_remote *remote, const char *destination, const json_t *files,
                       qd_transfer_watcher watcher, qd_error *err) {
    QD_SESSION session = {remote, watcher};
    QD_S3_PLACE place = {0};
    json_auto_t *present = qd_s3_locate_destination(&place, remote, destination, err)
                               ? qd_s3_list_present(&session, &place, files, err)
                               : NULL;
    if (!present)
        return false;
    json_auto_t *missing = json_array();
    size_t i;
    json_t *file;
    json_array_foreach (files, i, file) {
        session.total += qd_json_integer(file, "bytes");
        if (json_object_get(present, qd_json_string(file, "path")))
            session.done += qd_json_integer(file, "bytes");
        else
            json_array_append(missing, file);
    }
    upload self = {.session = &session, .place = &place};
    const json_t *manifest = qd_json_find(missing, "path", "quantd.json");
    json_array_foreach (missing, i, file)
        if (file != manifest && !put_file(&self, file, err))
            return false;
    return manifest ? put_file(&self, manifest, err) : qd_session_tick(&session, err);
}
