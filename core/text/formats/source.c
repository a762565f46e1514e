#include "core/text/formats/source.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <iconv.h>
#include <inttypes.h>

#include "core/base/memory.h"

/* Text shrinks about fivefold, and padded token ids some fiftyfold. */
enum { MAX_RATIO = 200, ALWAYS_ALLOWED = 256 << 20, PIECE = 1 << 16 };
/* More than a piece, since a page fault also maps pages before its own. */
enum { EVICTED = 2 << 20 };

qd_view qd_corpus_file_view(const qd_corpus_file *source) {
    return (qd_view){(const char *)source->content.bytes, source->content.size};
}

bool qd_corpus_file_check_expansion(const qd_corpus_file *source, uint64_t size, qd_error *err) {
    return size <= source->limit ||
           qd_fail(err, QD_TOO_LARGE,
                   "The corpus expands to over %" PRIu64 " MiB, the limit for a file of its size. "
                   "Send it as uncompressed text or JSONL.",
                   source->limit >> 20);
}

/* Makes `copy` the content if it was `filled`. Takes it either way. */
static bool adopt(qd_corpus_file *source, FILE *copy, bool filled, qd_error *err) {
    qd_spool_close(source->copy);
    source->copy = copy;
    if (!filled)
        return false;
    free(source->path);
    source->path = qd_format("/proc/self/fd/%d", fileno(copy));
    return qd_spool_map(copy, &source->content, err);
}

static bool is_packed(qd_view file) {
    const qd_view signatures[] = {QD_VIEW("\x1F\x8B"), QD_VIEW("\x28\xB5\x2F\xFD"),
                                  QD_VIEW("\x50\x2A\x4D\x18"), /* pzstd's first frame */
                                  QD_VIEW("\xFD\x37zXZ"), QD_VIEW("PK\x03\x04")};
    for (size_t i = 0; i < QD_COUNT(signatures); i++)
        if (qd_view_starts(file, signatures[i]))
            return true;
    return qd_view_starts(file, QD_VIEW("BZh")) && file.size > 4 &&
           qd_view_starts(qd_view_from(file, 4), QD_VIEW("1AY&SY"));
}

static bool fail_unpacking(struct archive *archive, qd_error *err) {
    const char *cause = archive_error_string(archive);
    return qd_fail(err, QD_INVALID,
                   "The corpus cannot be unpacked (%s). Send the whole file again, or unpack it "
                   "first.",
                   cause ? cause : "it is damaged");
}

/* Folders, and what macOS adds to an archive, do not count. */
static bool is_content(struct archive_entry *entry) {
    const char *name = archive_entry_pathname(entry);
    name = name ? qd_path_name(name) : "";
    return archive_entry_filetype(entry) == AE_IFREG && strncmp(name, "._", 2) != 0 &&
           strcmp(name, ".DS_Store") != 0;
}

static bool copy_entry(qd_corpus_file *source, struct archive *archive, FILE *copy, qd_error *err) {
    char piece[PIECE];
    uint64_t total = 0;
    la_ssize_t size = 0;
    while (!source->cut && (size = archive_read_data(archive, piece, sizeof piece)) > 0) {
        if (!qd_corpus_file_check_expansion(source, total += (uint64_t)size, err) ||
            !qd_spool_add(copy, piece, (size_t)size, err))
            return false;
        source->cut = total > source->enough;
    }
    return size >= 0 || fail_unpacking(archive, err);
}

static bool unpack(qd_corpus_file *source, FILE *copy, qd_error *err) {
    struct archive *archive = archive_read_new();
    if (qd_view_starts(qd_corpus_file_view(source), QD_VIEW("PK"))) {
        archive_read_support_format_zip(archive);
    } else {
        archive_read_support_filter_gzip(archive);
        archive_read_support_filter_zstd(archive);
        archive_read_support_filter_xz(archive);
        archive_read_support_filter_bzip2(archive);
        archive_read_support_format_raw(archive);
        archive_read_support_format_empty(archive);
    }
    bool ok = archive_read_open_filename(archive, source->path, PIECE) == ARCHIVE_OK ||
              fail_unpacking(archive, err);
    struct archive_entry *entry;
    for (int files = 0; ok && !source->cut;) {
        int status = archive_read_next_header(archive, &entry);
        if (status == ARCHIVE_EOF)
            break;
        if (status < ARCHIVE_WARN)
            ok = fail_unpacking(archive, err);
        else if (is_content(entry))
            ok = files++ ? qd_fail(err, QD_INVALID,
                                   "The corpus is a zip of several files, or a workbook. Send one "
                                   "file, and save a sheet as CSV.")
                         : copy_entry(source, archive, copy, err);
    }
    archive_read_free(archive);
    return ok;
}

/* iconv's name for what the byte-order mark announces; NULL for UTF-8. */
static const char *wide_encoding(qd_view file) {
    if (qd_view_starts(file, QD_VIEW("\xFF\xFE\0\0")) ||
        qd_view_starts(file, QD_VIEW("\0\0\xFE\xFF")))
        return "UTF-32";
    bool marked =
        qd_view_starts(file, QD_VIEW("\xFF\xFE")) || qd_view_starts(file, QD_VIEW("\xFE\xFF"));
    return marked ? "UTF-16" : NULL;
}

static bool transcode(qd_corpus_file *source, FILE *copy, qd_error *err) {
    const char *encoding = wide_encoding(qd_corpus_file_view(source));
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return qd_fail_errno(err, "This server cannot convert %s, so send UTF-8", encoding);
    char *in = (char *)source->content.bytes, piece[PIECE];
    bool ok = true;
    for (size_t left = source->content.size; ok && left;) {
        char *out = piece;
        size_t room = sizeof piece;
        bool stuck = iconv(converter, &in, &left, &out, &room) == (size_t)-1 && errno != E2BIG;
        if (stuck && !source->cut)
            ok = qd_fail(err, QD_INVALID,
                         "The corpus starts as %s, but its byte %zu is not. Save it as UTF-8.",
                         encoding, source->content.size - left + 1);
        ok = ok && qd_spool_add(copy, piece, sizeof piece - room, err);
        size_t done = source->content.size - left, behind = done < EVICTED ? done : EVICTED;
        qd_mapping_evict(in - behind, behind);
        if (stuck || (left && done > source->enough)) {
            source->cut = true;
            break;
        }
    }
    iconv_close(converter);
    return ok;
}

static bool check_kind(qd_view file, qd_error *err) {
    const struct {
        qd_view signature;
        const char *kind, *cure;
    } kinds[] = {
        {QD_VIEW("\xFF\xFF\xFF\xFF"), "an Arrow file", "Write it with Dataset.to_parquet"},
        {QD_VIEW("ARROW1\0"), "an Arrow file", "Write it with Dataset.to_parquet"},
        {QD_VIEW("\xD0\xCF\x11\xE0"), "an Office file", "Save it as CSV or text"},
        {QD_VIEW("%PDF-"), "a PDF file", "Send its text"},
        {QD_VIEW("version https://git-lfs"), "a Git LFS pointer", "Run `git lfs pull` first"},
    };
    for (size_t i = 0; i < QD_COUNT(kinds); i++)
        if (qd_view_starts(file, kinds[i].signature))
            return qd_fail(err, QD_INVALID, "The corpus is %s. %s.", kinds[i].kind, kinds[i].cure);
    enum { TAR_MAGIC = 257 };
    if (file.size > TAR_MAGIC && memchr(file.bytes, 0, TAR_MAGIC) &&
        qd_view_starts(qd_view_from(file, TAR_MAGIC), QD_VIEW("ustar")))
        return qd_fail(err, QD_INVALID, "The corpus is a tar archive. Send one file from it.");
    return true;
}

bool qd_corpus_file_open(qd_corpus_file *source, const char *path, size_t enough, qd_error *err) {
    *source = (qd_corpus_file){.path = qd_format("%s", path), .enough = enough};
    if (!qd_mapping_open(&source->content, path, err))
        return false;
    source->limit = ALWAYS_ALLOWED + (uint64_t)MAX_RATIO * source->content.size;
    if (is_packed(qd_corpus_file_view(source))) {
        FILE *copy = qd_spool_open(path, err);
        if (!adopt(source, copy, copy && unpack(source, copy, err), err))
            return false;
    }
    if (wide_encoding(qd_corpus_file_view(source))) {
        FILE *copy = qd_spool_open(path, err);
        if (!adopt(source, copy, copy && transcode(source, copy, err), err))
            return false;
    }
    return check_kind(qd_corpus_file_view(source), err);
}

void qd_corpus_file_close(qd_corpus_file *source) {
    qd_mapping_close(&source->content);
    qd_spool_close(source->copy);
    free(source->path);
}
