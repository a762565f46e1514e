/* libarchive pulls its input and HTTP pushes it, so a thread reads the archive from a socket pair.
 * That also lets hashing and writing overlap with receiving. libarchive only parses: every file
 * is written by the stage, which checks its path. */
#include "core/store/unpack.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>
#include <zlib.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/store/names.h"

enum { PIECE = 256 << 10, HEADER_BYTES = 512 };

struct qd_unpacker {
    qd_stage *stage;
    int feed, source; /* the caller's end of the socket pair, and the thread's */
    pthread_t thread;
    bool joined;
    _Atomic int64_t received;

    /* The thread's, until it is joined. */
    struct archive *archive;
    gzFile gunzipped;
    int64_t expanded;
    bool ok;
    qd_error error;
    char input[PIECE], piece[PIECE];
};

static bool fail_unreadable(qd_unpacker *unpacker, qd_error *err) {
    const char *cause = archive_error_string(unpacker->archive);
    return qd_fail(err, QD_INVALID,
                   "The body is not a whole tar, tar.gz, tar.zst or zip archive (%s). Send the "
                   "model's folder with: tar -C FOLDER -ch . | curl -T - URL",
                   cause ? cause : "it is cut short or damaged");
}

static int64_t expansion_limit(const qd_unpacker *unpacker) {
    return QD_EXPANSION_ALLOWANCE + QD_EXPANSION_RATIO * unpacker->received;
}

static bool count_expansion(qd_unpacker *unpacker, int64_t bytes, qd_error *err) {
    int64_t room = expansion_limit(unpacker) - unpacker->expanded;
    unpacker->expanded += MIN(bytes, room);
    return bytes <= room ||
           qd_fail(err, QD_TOO_LARGE,
                   "The archive expands to over the limit of %d times its size. Send it as a "
                   "plain tar, without --sparse.",
                   QD_EXPANSION_RATIO);
}

/* Reads an entry's content into the stage's open file. A sparse file skips its runs of zeros, and
 * archive_read_data would lose the last of them. */
static bool write_content(qd_unpacker *unpacker, qd_error *err) {
    static const char zeros[4096];
    for (int64_t done = 0;;) {
        const void *block;
        size_t size = 0;
        la_int64_t start = done;
        int status = archive_read_data_block(unpacker->archive, &block, &size, &start);
        if (status != ARCHIVE_OK && status != ARCHIVE_EOF)
            return fail_unreadable(unpacker, err);
        int64_t hole = start > done ? start - done : 0;
        if (!count_expansion(unpacker, hole, err) || !count_expansion(unpacker, (int64_t)size, err))
            return false;
        done += hole + (int64_t)size;
        for (; hole > 0; hole -= (int64_t)sizeof zeros)
            qd_stage_write(unpacker->stage, zeros, MIN((size_t)hole, sizeof zeros));
        if (status == ARCHIVE_EOF)
            return true;
        qd_stage_write(unpacker->stage, block, size);
    }
}

/* Passing over an entry means expanding it too, so that counts. */
static bool skip_content(qd_unpacker *unpacker, qd_error *err) {
    la_ssize_t size;
    while ((size = archive_read_data(unpacker->archive, unpacker->piece, PIECE)) > 0)
        if (!count_expansion(unpacker, size, err))
            return false;
    return size == 0 || fail_unreadable(unpacker, err);
}

static const char *without_dot_prefix(const char *path) {
    while (strncmp(path, "./", 2) == 0)
        path += 1 + strspn(path + 1, "/");
    return path;
}

static const char *original_of(struct archive_entry *entry) {
    const char *original = archive_entry_hardlink(entry);
    return original ? without_dot_prefix(original) : NULL;
}

static bool check_storable(const qd_unpacker *unpacker, struct archive_entry *entry,
                           const char *path, qd_error *err) {
    const char *original = original_of(entry);
    if (original)
        return qd_stage_find(unpacker->stage, original) ||
               qd_fail(err, QD_INVALID,
                       "'%s' is a hard link to '%s', which is not one of the model's files. Add "
                       "--hard-dereference to the tar command.",
                       path, original);
    if (archive_entry_filetype(entry) == AE_IFLNK)
        return qd_fail(err, QD_INVALID,
                       "'%s' is a symbolic link, as in the Hugging Face cache. Pack the files "
                       "that links point to: tar -C FOLDER -ch . (with -h), or zip without -y.",
                       path);
    return archive_entry_filetype(entry) == AE_IFREG ||
           qd_fail(err, QD_INVALID, "'%s' is a device or a pipe. Leave it out.", path);
}

static bool add_hard_link(qd_unpacker *unpacker, const char *path, const char *original,
                          qd_error *err) {
    const json_t *file = qd_stage_find(unpacker->stage, original);
    QD_AUTOFREE char *source = qd_format("%s/%s", qd_stage_folder(unpacker->stage), original);
    return count_expansion(unpacker, qd_json_integer(file, "bytes"), err) &&
           qd_stage_link(unpacker->stage, path, source, file, err);
}

/* Which files the model needs is known only at the end. Until then, a link or an odd name may be
 * one of those that are left out anyway. */
static bool add_entry(qd_unpacker *unpacker, struct archive_entry *entry, qd_error *err) {
    if (!archive_entry_pathname(entry))
        return fail_unreadable(unpacker, err);
    const char *path = without_dot_prefix(archive_entry_pathname(entry));
    if (archive_entry_filetype(entry) == AE_IFDIR || qd_relative_path_is_litter(path))
        return skip_content(unpacker, err);
    qd_error refusal;
    if (!qd_relative_path_check(path, &refusal) ||
        !check_storable(unpacker, entry, path, &refusal)) {
        QD_AUTOFREE char *printable = qd_relative_path_printable(path);
        return qd_stage_stand_in(unpacker->stage, printable, refusal.message, err) &&
               skip_content(unpacker, err);
    }
    if (original_of(entry))
        return add_hard_link(unpacker, path, original_of(entry), err);
    return qd_stage_begin(unpacker->stage, path, err) && write_content(unpacker, err) &&
           qd_stage_end(unpacker->stage, err);
}

static bool read_entries(qd_unpacker *unpacker, int opened, qd_error *err) {
    if (opened != ARCHIVE_OK)
        return fail_unreadable(unpacker, err);
    struct archive_entry *entry;
    for (int status;
         (status = archive_read_next_header(unpacker->archive, &entry)) != ARCHIVE_EOF;) {
        if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
            return fail_unreadable(unpacker, err);
        if (!count_expansion(unpacker, HEADER_BYTES, err) || !add_entry(unpacker, entry, err))
            return false;
    }
    return true;
}

/* zlib checks gzip's CRC, which libarchive does not, and passes any other input through. */
static la_ssize_t read_gunzipped(struct archive *archive, void *argument, const void **bytes) {
    qd_unpacker *unpacker = argument;
    *bytes = unpacker->input;
    int size = gzread(unpacker->gunzipped, unpacker->input, PIECE), fault;
    gzerror(unpacker->gunzipped, &fault);
    if (fault != Z_OK)
        archive_set_error(archive, EILSEQ, "its gzip data is cut short or damaged");
    else if (archive_filter_bytes(archive, 0) > expansion_limit(unpacker) + PIECE)
        archive_set_error(archive, EFBIG, "its padding expands to over the limit");
    else
        return size;
    return ARCHIVE_FATAL;
}

static bool read_tar(qd_unpacker *unpacker, qd_error *err) {
    struct archive *archive = unpacker->archive;
    unpacker->gunzipped = gzdopen(fcntl(unpacker->source, F_DUPFD_CLOEXEC, 0), "rb");
    if (!unpacker->gunzipped)
        return qd_fail_errno(err, "Cannot start unpacking");
    archive_read_support_filter_zstd(archive);
    archive_read_support_format_tar(archive);
    /* Checksums follow the tar's closing blocks, so reading must go on past those. */
    archive_read_set_options(archive, "tar:read_concatenated_archives");
    bool ok = read_entries(unpacker,
                           archive_read_open(archive, unpacker, NULL, read_gunzipped, NULL), err);
    gzclose(unpacker->gunzipped);
    /* libarchive forgives a tar that stops between two files, without its closing blocks. */
    return ok && (archive_filter_bytes(archive, 0) > archive_read_header_position(archive) ||
                  fail_unreadable(unpacker, err));
}

static bool copy_input(qd_unpacker *unpacker, int file) {
    ssize_t size;
    while ((size = read(unpacker->source, unpacker->piece, PIECE)) > 0)
        for (ssize_t done = 0, written; done < size; done += written)
            if ((written = write(file, unpacker->piece + done, (size_t)(size - done))) < 0)
                return false;
    return size == 0 && lseek(file, 0, SEEK_SET) == 0;
}

/* A zip says which entries are links only at its end, so it waits in a nameless file. */
static bool read_zip(qd_unpacker *unpacker, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/zip-XXXXXX", qd_stage_folder(unpacker->stage));
    int file = mkostemp(path, O_CLOEXEC);
    bool ok = file >= 0 && unlink(path) == 0 && copy_input(unpacker, file);
    archive_read_support_format_zip_seekable(unpacker->archive);
    ok = ok ? read_entries(unpacker, archive_read_open_fd(unpacker->archive, file, PIECE), err)
            : qd_fail_errno(err, "Cannot hold the zip");
    if (file >= 0)
        close(file);
    return ok;
}

static void *unpack(void *argument) {
    qd_unpacker *unpacker = argument;
    char magic[4] = {0};
    recv(unpacker->source, magic, sizeof magic, MSG_PEEK | MSG_WAITALL);
    unpacker->archive = archive_read_new();
    unpacker->ok = memcmp(magic, "PK\3\4", sizeof magic) == 0
                       ? read_zip(unpacker, &unpacker->error)
                       : read_tar(unpacker, &unpacker->error);
    archive_read_free(unpacker->archive);
    close(unpacker->source); /* which makes the next send fail */
    return NULL;
}

qd_unpacker *qd_unpacker_new(qd_stage *stage, qd_error *err) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        qd_error_set_errno(err, "Cannot start unpacking");
        return NULL;
    }
    qd_unpacker *unpacker = QD_NEW(qd_unpacker, 1);
    unpacker->stage = stage;
    unpacker->feed = ends[0];
    unpacker->source = ends[1];
    if (pthread_create(&unpacker->thread, NULL, unpack, unpacker) == 0)
        return unpacker;
    qd_error_set(err, QD_NO_MEMORY, "Cannot start a thread to unpack with. Try again later.");
    close(ends[0]);
    close(ends[1]);
    free(unpacker);
    return NULL;
}

bool qd_unpacker_add(qd_unpacker *unpacker, const void *bytes, size_t size, qd_error *err) {
    unpacker->received += (int64_t)size;
    for (size_t done = 0; done < size && !unpacker->joined;) {
        ssize_t sent = send(unpacker->feed, (const char *)bytes + done, size - done, MSG_NOSIGNAL);
        if (sent < 0) /* the thread has found a fault */
            return qd_unpacker_finish(unpacker, err);
        done += (size_t)sent;
    }
    return true;
}

bool qd_unpacker_finish(qd_unpacker *unpacker, qd_error *err) {
    if (!unpacker->joined) {
        close(unpacker->feed);
        pthread_join(unpacker->thread, NULL);
        unpacker->joined = true;
    }
    if (!unpacker->ok)
        *err = unpacker->error;
    return unpacker->ok;
}

void qd_unpacker_free(qd_unpacker *unpacker) {
    if (unpacker)
        qd_unpacker_finish(unpacker, &(qd_error){0});
    free(unpacker);
}
