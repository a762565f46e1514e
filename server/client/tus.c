#include "server/client/tus.h"

#include <openssl/evp.h>
#include <string.h>

#include "core/base/json.h"
#include "core/base/memory.h"

#define RESUMABLE "Tus-Resumable: 1.0.0"

enum { CHUNK_BYTES = 64 << 20 };

typedef struct {
    qd_connection *connection;
    qd_mapping file;
    char *path;
    int64_t offset;
} upload;

static char *metadata_header(json_t *metadata) {
    char *header = qd_format("Upload-Metadata:");
    const char *key, *separator = " ";
    const json_t *value;
    json_object_foreach (metadata, key, value) {
        size_t size = json_string_length(value);
        QD_AUTOFREE unsigned char *encoded = QD_NEW(unsigned char, 2 * size + 4);
        EVP_EncodeBlock(encoded, (const unsigned char *)json_string_value(value), (int)size);
        QD_AUTOFREE char *before = header;
        header = qd_format("%s%s%s %s", before, separator, key, encoded);
        separator = ",";
    }
    return header;
}

static void aim(upload *self, const char *id) {
    QD_AUTOFREE char *escaped = qd_url_escape(id);
    free(self->path);
    self->path = qd_format("/v1/uploads/%s", escaped);
}

static bool read_offset(upload *self, int64_t least, qd_error *err) {
    self->offset = strtoll(qd_connection_header(self->connection, "Upload-Offset"), NULL, 10);
    return (self->offset >= least && self->offset <= (int64_t)self->file.size) ||
           qd_fail(err, QD_REMOTE,
                   "The server gave a wrong Upload-Offset. Check that no proxy drops it.");
}

static bool find_offset(upload *self, qd_error *err) {
    return qd_connection_tell(self->connection, &(qd_exchange){"HEAD", self->path, {RESUMABLE}},
                              err) &&
           read_offset(self, 0, err);
}

/* Only the last part of its Location is used, since the rest could name another origin. */
static bool create(upload *self, const char *metadata, qd_error *err) {
    QD_AUTOFREE char *length = qd_format("Upload-Length: %zu", self->file.size);
    if (!qd_connection_tell(self->connection,
                            &(qd_exchange){"POST", "/v1/uploads", {RESUMABLE, length, metadata}},
                            err))
        return false;
    aim(self, qd_path_name(qd_connection_header(self->connection, "Location")));
    self->offset = 0;
    return true;
}

static bool send_chunk(upload *self, qd_meter *meter, qd_error *err) {
    size_t left = self->file.size - (size_t)self->offset;
    QD_AUTOFREE char *offset = qd_format("Upload-Offset: %lld", (long long)self->offset);
    qd_exchange patch = {"PATCH",
                         self->path,
                         {RESUMABLE, offset, "Content-Type: application/offset+octet-stream"},
                         self->file.bytes + self->offset,
                         left < CHUNK_BYTES ? left : CHUNK_BYTES,
                         .from = self->offset,
                         .meter = meter};
    json_auto_t *answer = qd_connection_try(self->connection, &patch, err);
    qd_mapping_evict(patch.body, patch.size);
    if (answer)
        return read_offset(self, self->offset + 1, err);
    return qd_connection_pause(self->connection, &patch, err) && find_offset(self, err);
}

bool qd_tus_send(qd_connection *connection, qd_workspace *workspace, json_t *metadata,
                 qd_mapping file, qd_meter *meter, qd_error *err) {
    QD_AUTOFREE char *header = metadata_header(metadata);
    qd_digest key = qd_hash(header, strlen(header));
    upload self = {connection, file};
    const char *earlier = qd_json_string(workspace->notes, key.hex);
    aim(&self, earlier);
    /* One that is whole is of no use: the caller found that what it made is gone. */
    bool ok = (earlier && find_offset(&self, err) && self.offset < (int64_t)file.size) ||
              (create(&self, header, err) &&
               qd_workspace_note(workspace, key.hex, json_string(qd_path_name(self.path)), err));
    while (ok && self.offset < (int64_t)file.size)
        ok = send_chunk(&self, meter, err);
    free(self.path);
    return ok && qd_workspace_note(workspace, key.hex, NULL, err);
}
