/* Resumable uploads, by tus 1.0.0. The last bytes are acknowledged only once what they complete is
 * published, so a client that sees a whole upload can rely on it. */
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "api/checksum.h"
#include "api/intake.h"
#include "api/routes.h"
#include "api/tus_metadata.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/store/partials.h"

#define VERSION "1.0.0"

enum { COMMIT_BYTES = 64 << 20, CHECKSUM_MISMATCH = 460 };

/* A link that breaks can leave its request waiting for minutes, while the client is already back.
 * So a newer request for an upload ends the one before it, and waits for what that one wrote. */
static struct {
    pthread_mutex_t mutex;
    pthread_cond_t released;
    json_t *sockets; /* by upload */
} turns = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

static void take_turn(const qd_request *request) {
    pthread_mutex_lock(&turns.mutex);
    turns.sockets = turns.sockets ? turns.sockets : json_object();
    for (const json_t *holder; (holder = json_object_get(turns.sockets, request->name));) {
        shutdown((int)json_integer_value(holder), SHUT_RD);
        pthread_cond_wait(&turns.released, &turns.mutex);
    }
    json_object_set_new(turns.sockets, request->name, json_integer(qd_request_socket(request)));
    pthread_mutex_unlock(&turns.mutex);
}

static void end_turn(const char *id) {
    pthread_mutex_lock(&turns.mutex);
    json_object_del(turns.sockets, id);
    pthread_cond_broadcast(&turns.released);
    pthread_mutex_unlock(&turns.mutex);
}

void qd_tus_add_headers(qd_request *request) {
    qd_reply_header(request, "Tus-Resumable", VERSION);
    qd_reply_header(request, "Tus-Version", VERSION);
    qd_reply_header(request, "Cache-Control", "no-store");
}

static bool refuse(qd_request *request, unsigned status, const char *code, const char *detail) {
    qd_reply_problem(request, qd_problem_new(status, code, detail));
    return false;
}

/* A plain GET or DELETE may leave the version out. */
static bool check_version(qd_request *request, bool needed) {
    const char *version = qd_request_header(request, "Tus-Resumable");
    return (version ? strcmp(version, VERSION) == 0 : !needed) ||
           refuse(request, MHD_HTTP_PRECONDITION_FAILED, "tus-version",
                  "This request needs the header 'Tus-Resumable: " VERSION "'.");
}

static bool read_count(const qd_request *request, const char *header, int64_t *count,
                       qd_error *err) {
    const char *text = qd_request_header(request, header);
    *count = text ? strtoll(text, NULL, 10) : 0;
    return (text && *text && !text[strspn(text, "0123456789")]) ||
           qd_fail(err, QD_MALFORMED, "This request needs the header %s, in bytes.", header);
}

static void add_progress(qd_request *request, const json_t *partial) {
    char date[40];
    time_t expiry = qd_json_integer(partial, "expires_at");
    strftime(date, sizeof date, "%a, %d %b %Y %T GMT", gmtime_r(&expiry, &(struct tm){0}));
    qd_reply_header(request, "Upload-Expires", "%s", date);
    qd_reply_header(request, "Upload-Offset", "%lld", qd_json_integer(partial, "offset"));
}

bool qd_tus_options(qd_request *request, qd_error *err) {
    (void)err;
    qd_reply_empty(request);
    qd_reply_header(request, "Tus-Extension", "creation,termination,checksum,expiration");
    qd_reply_header(request, "Tus-Checksum-Algorithm", "sha1,sha256");
    qd_reply_header(request, "Tus-Max-Size", "%lld", (long long)QD_MAX_UPLOAD_BYTES);
    return true;
}

static qd_intake *intake_for(const qd_request *request, const char *metadata, qd_error *err) {
    json_auto_t *target = qd_tus_target(metadata, err);
    return target ? qd_intake_new(request->config, target, err) : NULL;
}

/* Takes the intake over. */
static bool publish(qd_intake *intake, const char *source, qd_error *err) {
    bool ok = intake && (source ? qd_intake_take(intake, NULL, source, NULL, err)
                                : qd_intake_begin(intake, NULL, err));
    json_auto_t *stored = ok ? qd_intake_finish(intake, &(bool){0}, err) : NULL;
    qd_intake_free(intake);
    return stored != NULL;
}

bool qd_tus_create(qd_request *request, qd_error *err) {
    int64_t length;
    if (!check_version(request, true) || !read_count(request, "Upload-Length", &length, err) ||
        !qd_request_check_room(request, length, err))
        return false;
    const char *metadata = qd_request_header(request, "Upload-Metadata");
    qd_intake *intake = intake_for(request, metadata ? metadata : "", err);
    if (length)
        qd_intake_free(intake);
    if (!intake || (!length && !publish(intake, NULL, err)))
        return false;
    json_auto_t *partial = qd_partial_new(request->store, length, metadata, err);
    if (!qd_reply_json(request, MHD_HTTP_CREATED, json_incref(partial)))
        return false;
    qd_reply_header(request, "Location", "/v1/uploads/%s", qd_json_string(partial, "id"));
    add_progress(request, partial);
    return true;
}

bool qd_tus_show(qd_request *request, qd_error *err) {
    if (!check_version(request, false))
        return false;
    /* Only a client that is about to resume ends another's request. */
    if (qd_request_header(request, "Tus-Resumable") && !request->reads_only) {
        take_turn(request);
        end_turn(request->name);
    }
    json_auto_t *partial = qd_partial_find(request->store, request->name, err);
    if (!qd_reply_json(request, MHD_HTTP_OK, json_incref(partial)))
        return false;
    add_progress(request, partial);
    qd_reply_header(request, "Upload-Length", "%lld", qd_json_integer(partial, "length"));
    qd_reply_header(request, "Upload-Metadata", "%s", qd_json_string(partial, "metadata"));
    return true;
}

bool qd_tus_delete(qd_request *request, qd_error *err) {
    if (!check_version(request, false))
        return false;
    take_turn(request);
    bool ok = qd_partial_delete(request->store, request->name, err);
    end_turn(request->name);
    return ok && qd_reply_empty(request);
}

/* One PATCH. */
typedef struct {
    qd_body body;
    qd_request *request;
    json_t *partial;
    int file;
    int64_t length, committed, written;
    qd_checksum *checksum;
    bool spoilt; /* what is not yet committed must not be */
} chunk;

/* Never the last byte, which only publishing acknowledges. */
static bool commit(chunk *self, qd_error *err) {
    int64_t offset = self->written < self->length ? self->written : self->length - 1;
    if (offset <= self->committed)
        return true;
    self->spoilt =
        !qd_partial_commit(self->request->store, self->request->name, self->file, offset, err);
    self->committed = offset;
    return !self->spoilt;
}

static bool add(qd_body *body, const void *bytes, size_t size, qd_error *err) {
    chunk *self = (chunk *)body;
    if ((int64_t)size > self->length - self->written) {
        self->spoilt = true;
        return qd_fail(err, QD_TOO_LARGE, "The body goes past the Upload-Length of %lld bytes.",
                       (long long)self->length);
    }
    qd_checksum_add(self->checksum, bytes, size);
    for (size_t done = 0; done < size;) {
        ssize_t count = write(self->file, (const char *)bytes + done, size - done);
        if (count < 0)
            return qd_fail_errno(err, "Cannot write the upload");
        done += (size_t)count;
        self->written += count;
    }
    return self->checksum || self->written - self->committed < COMMIT_BYTES || commit(self, err);
}

/* What came before a link broke is kept, unless it was to be checked. */
static void release(qd_body *body) {
    chunk *self = (chunk *)body;
    if (self->file >= 0) {
        if (!self->checksum && !self->spoilt && !self->request->checksum)
            commit(self, &(qd_error){0});
        close(self->file);
    }
    end_turn(self->request->name);
    qd_checksum_free(self->checksum);
    json_decref(self->partial);
    free(self);
}

static bool start_checksum(chunk *self, qd_error *err) {
    const char *header = qd_request_header(self->request, "Upload-Checksum");
    if (!header)
        return true;
    QD_AUTOFREE char *algorithm = qd_format("%.*s", (int)strcspn(header, " "), header);
    const char *digest = header + strlen(algorithm);
    if (*digest && (strcmp(algorithm, "sha1") == 0 || strcmp(algorithm, "sha256") == 0))
        self->checksum = qd_checksum_new(algorithm, digest + 1, strlen(digest + 1));
    return self->checksum ||
           qd_fail(err, QD_MALFORMED,
                   "Upload-Checksum must be sha1 or sha256, a space, and the digest in Base64.");
}

bool qd_tus_open_chunk(qd_request *request, qd_error *err) {
    take_turn(request);
    chunk *self = QD_NEW(chunk, 1);
    *self =
        (chunk){{add, release}, request, qd_partial_find(request->store, request->name, err), -1};
    request->upload = &self->body;
    if (!self->partial || !check_version(request, true))
        return false;
    const char *type = qd_request_header(request, "Content-Type");
    if (!type || strcasecmp(type, "application/offset+octet-stream") != 0)
        return refuse(request, MHD_HTTP_UNSUPPORTED_MEDIA_TYPE, "unsupported-media-type",
                      "A chunk's Content-Type must be application/offset+octet-stream.");
    if (!read_count(request, "Upload-Offset", &self->written, err) || !start_checksum(self, err))
        return false;
    self->length = qd_json_integer(self->partial, "length");
    self->committed = qd_json_integer(self->partial, "offset");
    if (self->written != self->committed)
        return qd_fail(err, QD_CONFLICT, "The upload has %lld bytes, not %lld. Go on from there.",
                       (long long)self->committed, (long long)self->written);
    if (self->committed == self->length)
        return true;
    self->file = qd_partial_open(request->store, self->partial, err);
    return self->file >= 0;
}

/* Content that is at fault is dropped. After any other failure the last byte can be sent again. */
static bool complete(chunk *self, qd_error *err) {
    qd_request *request = self->request;
    QD_AUTOFREE char *path = qd_partial_path(request->store, request->name);
    if (publish(intake_for(request, qd_json_string(self->partial, "metadata"), err), path, err))
        return qd_partial_complete(request->store, request->name, err);
    if (err->code == QD_INVALID || err->code == QD_MALFORMED || err->code == QD_TOO_LARGE)
        qd_partial_delete(request->store, request->name, &(qd_error){0});
    /* To a tus client, 409 means a wrong offset, and it would try again for ever. */
    if (err->code == QD_CONFLICT)
        err->code = QD_INVALID;
    return false;
}

bool qd_tus_finish_chunk(qd_request *request, qd_error *err) {
    chunk *self = (chunk *)request->upload;
    if (!qd_checksum_matches(self->checksum))
        return refuse(
            request, CHECKSUM_MISMATCH, "checksum-mismatch",
            "The chunk does not match its Upload-Checksum, and was dropped. Send it again.");
    if (self->file >= 0 &&
        (!commit(self, err) || (self->written == self->length && !complete(self, err))))
        return false;
    json_auto_t *partial = qd_partial_find(request->store, request->name, err);
    if (!partial || !qd_reply_empty(request))
        return false;
    add_progress(request, partial);
    return true;
}
