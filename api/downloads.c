/* Downloads: one file, with ranges and entity tags (RFC 9110), or a whole folder as a tar. */
#include <archive.h>
#include <archive_entry.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "api/range.h"
#include "api/routes.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/base/model_files.h"
#include "core/store/names.h"
#include "core/store/objects.h"

enum { TAR_BLOCK = 512, TAR_END = 2 * TAR_BLOCK, TAR_HEADER_LIMIT = 4096, PIECE = 256 << 10 };
_Static_assert(QD_MAX_PATH_BYTES + 4 * TAR_BLOCK <= TAR_HEADER_LIMIT, "a long path must fit");

bool qd_reply_file(qd_request *request, const json_t *record, qd_error *err) {
    const json_t *file = qd_object_file(record, request->path, err);
    if (!file)
        return false;
    QD_AUTOFREE char *tag = qd_format("\"%s\"", qd_json_string(file, "sha256"));
    const char *known = qd_request_header(request, "If-None-Match");
    const char *resumed = qd_request_header(request, "If-Range");
    int64_t size = qd_json_integer(file, "bytes"), start = 0, end = size;
    unsigned status = MHD_HTTP_OK;
    if (known && (strstr(known, tag) || strcmp(known, "*") == 0))
        status = MHD_HTTP_NOT_MODIFIED;
    else if ((!resumed || strcmp(resumed, tag) == 0) &&
             qd_range_narrow(qd_request_header(request, "Range"), &start, &end))
        status = MHD_HTTP_PARTIAL_CONTENT;

    if (status == MHD_HTTP_PARTIAL_CONTENT && start >= end) {
        qd_error_set(err, QD_INVALID, "The range lies outside the file's %" PRId64 " bytes.", size);
        qd_reply_problem(request, qd_problem_new(MHD_HTTP_RANGE_NOT_SATISFIABLE,
                                                 "range-not-satisfiable", err->message));
        qd_reply_header(request, "Content-Range", "bytes */%" PRId64, size);
        return true;
    }
    int descriptor = qd_object_open(request->store, file, err);
    if (descriptor < 0)
        return false;
    qd_reply(request, status, "application/octet-stream",
             MHD_create_response_from_fd_at_offset64((uint64_t)(end - start), descriptor,
                                                     (uint64_t)start));
    qd_reply_header(request, "ETag", "%s", tag);
    qd_reply_header(request, "Accept-Ranges", "bytes");
    if (status == MHD_HTTP_PARTIAL_CONTENT)
        qd_reply_header(request, "Content-Range", "bytes %" PRId64 "-%" PRId64 "/%" PRId64, start,
                        end - 1, size);
    return true;
}

typedef struct {
    qd_store *store;
    json_t *by_path;
} stored_folder;

static char *read_stored(void *context, const char *path, qd_error *err) {
    const stored_folder *folder = context;
    return qd_object_read_text(folder->store, json_object_get(folder->by_path, path), err);
}

/* A checkpoint from before uploads were filtered still has all that was in its folder. */
static bool check_not_private(const qd_request *request, const json_t *record, qd_error *err) {
    if (!request->reads_only || !qd_json_is(record, "kind", "checkpoint"))
        return true;
    json_auto_t *by_path = json_object();
    size_t i;
    json_t *file;
    json_array_foreach (json_object_get(record, "files"), i, file)
        json_object_set(by_path, qd_json_string(file, "path"), file);
    qd_model_files files;
    if (!qd_model_files_choose(&files, by_path, read_stored,
                               &(stored_folder){.store = request->store, .by_path = by_path}, err))
        return false;
    bool is_private =
        json_object_get(by_path, request->path) && !qd_model_files_role(&files, request->path);
    qd_model_files_free(&files);
    return !is_private ||
           qd_fail(err, QD_FORBIDDEN,
                   "'%.300s' is no part of the model, so only the server's main token can read it.",
                   request->path);
}

bool qd_get_file(qd_request *request, qd_error *err) {
    json_auto_t *record = qd_object_find(request->store, request->kind, request->name, err);
    return record && check_not_private(request, record, err) && qd_reply_file(request, record, err);
}

/* A tar is, for each file, a header, the content and zeros up to a whole block; then TAR_END zeros.
 * So its length is known before any file is read. */
typedef struct {
    qd_store *store;
    json_t *record;
    size_t next; /* the index of the file after this one */
    int descriptor;
    char header[TAR_HEADER_LIMIT];
    uint64_t start, content_start, content_end, end; /* this file's places in the tar */
} tar_stream;

/* Moves on to the next file, without opening it. NULL after the last. */
static const json_t *advance(tar_stream *tar) {
    const json_t *file = json_array_get(json_object_get(tar->record, "files"), tar->next++);
    uint64_t bytes = (uint64_t)qd_json_integer(file, "bytes");
    size_t header_size = 0;
    if (file) {
        struct archive_entry *entry = archive_entry_new();
        archive_entry_set_pathname(entry, qd_json_string(file, "path"));
        archive_entry_set_mode(entry, AE_IFREG | 0644);
        archive_entry_set_size(entry, (la_int64_t)bytes);
        archive_entry_set_mtime(entry, qd_json_integer(tar->record, "created_at"), 0);
        size_t used = 0;
        struct archive *writer = archive_write_new();
        archive_write_set_format_pax_restricted(writer);
        archive_write_set_bytes_per_block(writer, 0);
        archive_write_open_memory(writer, tar->header, sizeof tar->header, &used);
        archive_write_header(writer, entry);
        header_size = used;
        archive_write_free(writer); /* its padding stops at the end of the buffer */
        archive_entry_free(entry);
    }
    tar->start = tar->end;
    tar->content_start = tar->start + header_size;
    tar->content_end = tar->content_start + bytes;
    tar->end = tar->content_end + (file ? -bytes % TAR_BLOCK : TAR_END);
    return file;
}

static void close_file(tar_stream *tar) {
    if (tar->descriptor >= 0)
        close(tar->descriptor);
    tar->descriptor = -1;
}

static ssize_t read_tar(void *context, uint64_t at, char *buffer, size_t room) {
    tar_stream *tar = context;
    if (at == tar->end) {
        close_file(tar);
        const json_t *file = advance(tar);
        if (file)
            tar->descriptor = qd_object_open(tar->store, file, &(qd_error){0});
    }
    if (at >= tar->content_start && at < tar->content_end) {
        ssize_t size = pread(tar->descriptor, buffer, MIN(tar->content_end - at, room),
                             (off_t)(at - tar->content_start));
        /* If the artifact was deleted meanwhile, the client sees a body shorter than promised. */
        return size > 0 ? size : MHD_CONTENT_READER_END_WITH_ERROR;
    }
    bool in_header = at < tar->content_start;
    size_t size = MIN((in_header ? tar->content_start : tar->end) - at, room);
    if (in_header)
        memcpy(buffer, tar->header + (at - tar->start), size);
    else
        memset(buffer, 0, size);
    return (ssize_t)size;
}

static void free_tar(void *context) {
    tar_stream *tar = context;
    close_file(tar);
    json_decref(tar->record);
    free(tar);
}

bool qd_get_archive(qd_request *request, qd_error *err) {
    json_t *record = qd_object_find(request->store, request->kind, request->name, err);
    if (!record)
        return false;
    tar_stream *tar = QD_NEW(tar_stream, 1);
    *tar = (tar_stream){request->store, record, .descriptor = -1};
    tar_stream rehearsal = *tar;
    while (advance(&rehearsal))
        continue;
    qd_reply(request, MHD_HTTP_OK, "application/x-tar",
             MHD_create_response_from_callback(rehearsal.end, PIECE, read_tar, tar, free_tar));
    qd_reply_header(request, "Content-Disposition", "attachment; filename=\"%s.tar\"",
                    request->name);
    return true;
}
