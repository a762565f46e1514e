#include "server/remote/download.h"

#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/base/side_hash.h"

enum { PIECE = 1 << 20 };

struct qd_download {
    qd_session *session;
    const json_t *entry;
    char *target, *partial, *note_path;
    json_t *note; /* {entry, validator: the server's name for this content, file: once whole} */
    int descriptor;
    qd_side_hasher *hasher;
    int64_t size, expected; /* expected is -1 while it is not known */
};

static int64_t listed_size(const json_t *entry) {
    return json_object_get(entry, "bytes") ? qd_json_integer(entry, "bytes") : -1;
}

static int64_t size_on_disk(const char *path) {
    struct stat status;
    return path && stat(path, &status) == 0 ? status.st_size : -1;
}

static char *target_path(const char *folder, const json_t *entry) {
    return qd_format("%s/files/%s", folder, qd_json_string(entry, "path"));
}

static char *partial_path(const char *folder, const json_t *entry) {
    const char *path = qd_json_string(entry, "path");
    return qd_format("%s/partial/%s", folder, qd_hash(path, strlen(path)).hex);
}

/* NULL unless the store has it. */
static char *stored_path(const qd_remote *remote, const json_t *entry) {
    const char *hash = qd_json_string(entry, "sha256");
    char *path =
        hash && remote->stored_files ? qd_format("%s/%s", remote->stored_files, hash) : NULL;
    if (size_on_disk(path) == qd_json_integer(entry, "bytes"))
        return path;
    free(path);
    return NULL;
}

static bool check_room(const char *path, double needed, qd_error *err) {
    struct statvfs disk;
    if (statvfs(path, &disk) != 0)
        return qd_fail_errno(err, "Cannot measure the free space");
    double room = (double)disk.f_bavail * (double)disk.f_frsize;
    return needed <= room ||
           qd_fail(err, QD_NO_SPACE,
                   "The import needs %.1f GB more, and the disk has %.1f GB free. Free some space "
                   "and retry the job.",
                   needed / 1e9, room / 1e9);
}

bool qd_download_check_space(const qd_remote *remote, const char *folder, const json_t *entries,
                             qd_error *err) {
    double needed = 0;
    size_t i;
    const json_t *entry;
    json_array_foreach (entries, i, entry) {
        QD_AUTOFREE char *stored = stored_path(remote, entry);
        QD_AUTOFREE char *target = target_path(folder, entry);
        QD_AUTOFREE char *partial = partial_path(folder, entry);
        int64_t here = size_on_disk(qd_path_exists(target) ? target : partial);
        if (!stored)
            needed += (double)qd_json_integer(entry, "bytes") - (double)(here > 0 ? here : 0);
    }
    return check_room(folder, needed, err);
}

static void note_whole(qd_download *self, int64_t size, const char *hash) {
    json_object_set_new(self->note, "file",
                        json_pack("{ss sI ss}", "path", qd_json_string(self->entry, "path"),
                                  "bytes", (json_int_t)size, "sha256", hash));
}

static void count(qd_download *self, const void *bytes, size_t size) {
    qd_side_hasher_add(self->hasher, bytes, size);
    self->size += (int64_t)size;
    self->session->done += (int64_t)size;
}

static bool append(void *context, const void *bytes, size_t size, qd_error *err) {
    qd_download *self = context;
    if (self->expected >= 0 && self->size + (int64_t)size > self->expected)
        return qd_fail(err, QD_REMOTE,
                       "It is longer than the %" PRId64 " bytes that were announced. Retry the job "
                       "once the source has stopped changing.",
                       self->expected);
    for (ssize_t written; size; size -= (size_t)written, bytes = (const char *)bytes + written) {
        written = write(self->descriptor, bytes, size);
        if (written < 0)
            return qd_fail_errno(err, "Cannot write it");
        count(self, bytes, (size_t)written);
    }
    return true;
}

/* Reads on from the size so far. What is not the partial file itself is added to it. */
static bool read_rest(qd_download *self, int from, qd_error *err) {
    QD_AUTOFREE char *piece = QD_NEW(char, PIECE);
    for (ssize_t size; (size = pread(from, piece, PIECE, self->size));) {
        if (size < 0)
            return qd_fail_errno(err, "Cannot read it");
        if (from == self->descriptor)
            count(self, piece, (size_t)size);
        else if (!append(self, piece, (size_t)size, err))
            return false;
        if (!qd_session_tick(self->session, err))
            return false;
    }
    return true;
}

static bool start_over(qd_download *self, qd_error *err) {
    qd_side_hasher_finish(self->hasher);
    self->hasher = qd_side_hasher_new();
    self->session->done -= self->size;
    self->size = 0;
    return ftruncate(self->descriptor, 0) == 0 || qd_fail_errno(err, "Cannot write it");
}

/* A damaged copy is fetched again, and the store then mends itself from that. */
static bool link_stored(const qd_download *self) {
    QD_AUTOFREE char *stored = stored_path(self->session->remote, self->entry);
    qd_digest digest;
    return stored && qd_file_hash(stored, &digest, &(int64_t){0}, &(qd_error){0}) &&
           qd_json_is(self->entry, "sha256", digest.hex) && link(stored, self->target) == 0;
}

static bool take_up(qd_download *self, qd_error *err) {
    self->note = qd_json_load(self->note_path, 0, &(qd_error){0});
    bool same = json_equal(json_object_get(self->note, "entry"), self->entry);
    if (same && qd_download_is_whole(self) && qd_path_exists(self->target))
        return true;
    qd_path_remove(self->target);
    if (!same) {
        unlink(self->partial);
        json_decref(self->note);
        self->note = json_pack("{sO}", "entry", self->entry);
    }
    json_object_del(self->note, "file");
    if (!qd_folder_make_for(self->target, err) || !qd_folder_make_for(self->partial, err))
        return false;
    if (link_stored(self)) {
        note_whole(self, self->expected, qd_json_string(self->entry, "sha256"));
        return qd_json_save(self->note_path, self->note, err);
    }
    self->descriptor = open(self->partial, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (self->descriptor < 0)
        return qd_fail_errno(err, "Cannot create it");
    self->hasher = qd_side_hasher_new();
    return read_rest(self, self->descriptor, err);
}

qd_download *qd_download_open(qd_session *session, const char *folder, const json_t *entry,
                              qd_error *err) {
    qd_download *self = QD_NEW(qd_download, 1);
    *self = (qd_download){session,
                          entry,
                          target_path(folder, entry),
                          partial_path(folder, entry),
                          .descriptor = -1,
                          .expected = listed_size(entry)};
    self->note_path = qd_format("%s.json", self->partial);
    if (!take_up(self, err)) {
        qd_download_free(self);
        return NULL;
    }
    session->done += qd_json_integer(json_object_get(self->note, "file"), "bytes");
    return self;
}

void qd_download_free(qd_download *self) {
    if (!self)
        return;
    if (self->hasher)
        qd_side_hasher_finish(self->hasher);
    if (self->descriptor >= 0)
        close(self->descriptor);
    json_decref(self->note);
    free(self->target);
    free(self->partial);
    free(self->note_path);
    free(self);
}

bool qd_download_is_whole(const qd_download *self) {
    return json_object_get(self->note, "file") != NULL;
}

bool qd_download_from_file(qd_download *self, int descriptor, qd_error *err) {
    return qd_json_save(self->note_path, self->note, err) && read_rest(self, descriptor, err);
}

static bool has_hash(const qd_download *self) {
    return json_object_get(self->entry, "sha256") || json_object_get(self->entry, "git_sha1");
}

/* If-Range takes no weak ETag. */
static const char *validator_of(const qd_response *response) {
    const char *tag = qd_response_header(response, "etag");
    return *tag == '"' ? tag : qd_response_header(response, "last-modified");
}

static const char *noted_validator(const qd_download *self) {
    const char *validator = qd_json_string(self->note, "validator");
    return validator ? validator : "";
}

/* With neither a hash nor a validator, two versions could be joined unnoticed. */
static void ask_for_rest(void *context, struct curl_slist **headers) {
    const qd_download *self = context;
    if (!self->size || !(has_hash(self) || *noted_validator(self)))
        return;
    QD_AUTOFREE char *range = qd_format("bytes=%" PRId64 "-", self->size);
    qd_headers_add(headers, "Range", range);
    if (!has_hash(self))
        qd_headers_add(headers, "If-Range", noted_validator(self));
}

/* The whole file's size by an answer's headers, or -1. */
static int64_t announced_size(const qd_response *response) {
    const char *slash = strchr(qd_response_header(response, "content-range"), '/');
    const char *text = response->status != 206 ? qd_response_header(response, "content-length")
                       : slash                 ? slash + 1
                                               : "";
    return *text >= '0' && *text <= '9' ? strtoll(text, NULL, 10) : -1;
}

static qd_attempt_result begin(void *context, const qd_response *response, qd_error *err) {
    qd_download *self = context;
    QD_AUTOFREE char *wanted = qd_format("bytes %" PRId64 "-", self->size);
    const char *validator = validator_of(response);
    /* Some servers honour Range and ignore If-Range. */
    bool continues =
        response->status == 206 &&
        strncmp(qd_response_header(response, "content-range"), wanted, strlen(wanted)) == 0 &&
        (has_hash(self) || !*validator || strcmp(validator, noted_validator(self)) == 0);
    if (!continues && !start_over(self, err))
        return QD_ATTEMPT_FAILED;
    if (!continues && response->status == 206) {
        qd_error_set(err, QD_REMOTE,
                     "The server sent another range or version than was asked for.");
        return QD_ATTEMPT_AGAIN;
    }
    if (listed_size(self->entry) < 0) {
        self->expected = announced_size(response);
        self->session->total = self->expected < 0 ? 0 : self->expected;
    }
    if (!continues)
        json_object_set_new(self->note, "validator", json_string(validator) ?: json_null());
    return check_room(self->partial, (double)(self->expected - self->size), err) &&
                   qd_json_save(self->note_path, self->note, err)
               ? QD_ATTEMPT_OK
               : QD_ATTEMPT_FAILED;
}

bool qd_download_from_url(qd_download *self, const char *url, const qd_service *service,
                          qd_error *err) {
    qd_sink sink = {ask_for_rest, begin, append, self};
    qd_http_request request = {"GET", url, service, .sink = &sink};
    QD_RESPONSE response = {0};
    /* A server may cap the length of a range. */
    while (self->size != self->expected) {
        int64_t before = self->size;
        if (qd_http_send(self->session, &request, &response, err)) {
            if (response.status != 206 || self->expected < 0 || self->size <= before)
                break;
        } else if (response.status != 416 || !self->size || !start_over(self, err)) {
            return false;
        }
    }
    return true;
}

/* Git names a blob by the SHA-1 of "blob SIZE", a NUL and the content. */
static bool has_git_name(const char *path, const char *wanted) {
    qd_mapping file;
    if (!qd_mapping_open(&file, path, &(qd_error){0}))
        return false;
    QD_AUTOFREE char *header = qd_format("blob %zu", file.size);
    uint8_t digest[20];
    char hex[2 * sizeof digest + 1];
    EVP_MD_CTX *hasher = EVP_MD_CTX_new();
    EVP_DigestInit(hasher, EVP_sha1());
    EVP_DigestUpdate(hasher, header, strlen(header) + 1);
    EVP_DigestUpdate(hasher, file.bytes, file.size);
    EVP_DigestFinal(hasher, digest, NULL);
    EVP_MD_CTX_free(hasher);
    qd_mapping_close(&file);
    for (size_t i = 0; i < sizeof digest; i++)
        snprintf(hex + 2 * i, 3, "%02x", digest[i]);
    return strcmp(hex, wanted) == 0;
}

static bool verify(const qd_download *self, const char *hash, qd_error *err) {
    const char *sha256 = qd_json_string(self->entry, "sha256"),
               *git_name = qd_json_string(self->entry, "git_sha1");
    if (self->expected >= 0 && self->size != self->expected)
        return qd_fail(err, QD_REMOTE,
                       "It has %" PRId64 " bytes, not the %" PRId64 " that were announced. Retry "
                       "the job to fetch it again.",
                       self->size, self->expected);
    if ((sha256 && strcmp(sha256, hash) != 0) ||
        (git_name && !has_git_name(self->partial, git_name)))
        return qd_fail(err, QD_REMOTE,
                       "Its content does not have the hash that the source lists. Retry the job to "
                       "fetch it again.");
    return true;
}

static bool settle(qd_download *self, qd_error *err) {
    qd_digest digest = qd_side_hasher_finish(self->hasher);
    self->hasher = NULL;
    if (!verify(self, digest.hex, err)) {
        unlink(self->partial);
        return false;
    }
    /* The note goes first: it counts only once the target is there. */
    note_whole(self, self->size, digest.hex);
    return (fsync(self->descriptor) == 0 || qd_fail_errno(err, "Cannot write it")) &&
           qd_json_save(self->note_path, self->note, err) &&
           (rename(self->partial, self->target) == 0 || qd_fail_errno(err, "Cannot move it"));
}

json_t *qd_download_finish(qd_download *self, qd_error *err) {
    return qd_download_is_whole(self) || settle(self, err)
               ? json_incref(json_object_get(self->note, "file"))
               : NULL;
}
