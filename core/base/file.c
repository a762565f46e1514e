#include "core/base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/memory.h"

const char *qd_path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool qd_path_exists(const char *path) {
    return access(path, F_OK) == 0;
}

bool qd_mapping_open(qd_mapping *mapping, const char *path, qd_error *err) {
    *mapping = (qd_mapping){.bytes = (const uint8_t *)""};
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return qd_fail_errno(err, "Cannot open %s", qd_path_name(path));
    struct stat status;
    bool ok = fstat(file, &status) == 0;
    if (ok && status.st_size > 0) {
        void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_SHARED, file, 0);
        ok = bytes != MAP_FAILED;
        if (ok)
            *mapping = (qd_mapping){bytes, (size_t)status.st_size};
    }
    if (!ok)
        qd_error_set_errno(err, "Cannot read %s", qd_path_name(path));
    close(file);
    return ok;
}

void qd_mapping_close(qd_mapping *mapping) {
    if (mapping->size)
        munmap((void *)mapping->bytes, mapping->size);
    *mapping = (qd_mapping){0};
}

bool qd_mapping_check_present(qd_mapping mapping, qd_error *err) {
    static const char pointer[] = "version https://git-lfs";
    return mapping.size < sizeof pointer ||
           memcmp(mapping.bytes, pointer, sizeof pointer - 1) != 0 ||
           qd_fail(err, QD_INVALID,
                   "this is a Git LFS pointer, not the file itself. Run `git lfs pull`, or use "
                   "`hf download`, and upload again.");
}

static void advise(const void *bytes, size_t size, int advice) {
    size_t lead = (uintptr_t)bytes % (size_t)sysconf(_SC_PAGESIZE);
    if (size)
        madvise((char *)bytes - lead, size + lead, advice);
}

void qd_mapping_evict(const void *bytes, size_t size) {
    advise(bytes, size, MADV_DONTNEED);
}

/* Linux cuts each request to the disk's read-ahead window, which by default is 128 KiB. */
void qd_mapping_prefetch(const void *bytes, size_t size) {
    enum { PIECE = 64 << 10 };
    for (size_t at = 0; at < size; at += PIECE)
        advise((const char *)bytes + at, size - at < PIECE ? size - at : PIECE, MADV_WILLNEED);
}

struct qd_writer {
    char *path, *temporary;
    FILE *file;
    int failure; /* the first errno */
};

qd_writer *qd_writer_open(const char *path, qd_error *err) {
    char *temporary = qd_format("%s.partial-XXXXXX", path);
    int descriptor = mkostemp(temporary, O_CLOEXEC);
    FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "w");
    if (!file) {
        qd_error_set_errno(err, "Cannot create %s", qd_path_name(path));
        free(temporary);
        return NULL;
    }
    qd_writer *writer = QD_NEW(qd_writer, 1);
    *writer = (qd_writer){qd_format("%s", path), temporary, file, 0};
    return writer;
}

void qd_writer_add(qd_writer *writer, const void *bytes, size_t size) {
    if (writer->failure || !size)
        return;
    if (fwrite(bytes, 1, size, writer->file) != size)
        writer->failure = errno;
}

bool qd_writer_commit(qd_writer *writer, qd_error *err) {
    errno = writer->failure;
    bool ok = !writer->failure && fflush(writer->file) == 0 && fsync(fileno(writer->file)) == 0 &&
              rename(writer->temporary, writer->path) == 0;
    if (!ok)
        qd_error_set_errno(err, "Cannot write %s", qd_path_name(writer->path));
    ok = ok && qd_folder_sync_for(writer->path, err);
    fclose(writer->file);
    unlink(writer->temporary);
    free(writer->temporary);
    free(writer->path);
    free(writer);
    return ok;
}

char *qd_file_read_text(const char *path, qd_error *err) {
    qd_mapping file;
    if (!qd_mapping_open(&file, path, err))
        return NULL;
    char *text = qd_format("%.*s", (int)file.size, (const char *)file.bytes);
    qd_mapping_close(&file);
    return text;
}

size_t qd_byte_order_mark(const void *bytes, size_t size) {
    return size >= 3 && memcmp(bytes, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
}

bool qd_file_write(const char *path, const void *bytes, size_t size, qd_error *err) {
    qd_writer *writer = qd_writer_open(path, err);
    if (!writer)
        return false;
    qd_writer_add(writer, bytes, size);
    return qd_writer_commit(writer, err);
}

/* Not mapped: a failing disk, or a file that is cut meanwhile, would then be a signal. */
bool qd_file_hash(const char *path, qd_digest *digest, int64_t *size, qd_error *err) {
    enum { PIECE = 256 << 10 };
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return qd_fail_errno(err, "Cannot open %s", qd_path_name(path));
    QD_AUTOFREE char *piece = QD_NEW(char, PIECE);
    qd_hasher *hasher = qd_hasher_new();
    ssize_t count;
    for (*size = 0; (count = read(file, piece, PIECE)) > 0; *size += count)
        qd_hasher_add(hasher, piece, (size_t)count);
    bool ok = count == 0 || qd_fail_errno(err, "Cannot read %s", qd_path_name(path));
    *digest = qd_hasher_finish(hasher);
    close(file);
    return ok;
}

bool qd_folder_make(const char *path, qd_error *err) {
    if (qd_path_exists(path))
        return true;
    if (!qd_folder_make_for(path, err))
        return false;
    if (mkdir(path, 0700) != 0 && errno != EEXIST)
        return qd_fail_errno(err, "Cannot make the folder %s", qd_path_name(path));
    return qd_folder_sync_for(path, err);
}

bool qd_folder_make_for(const char *path, qd_error *err) {
    QD_AUTOFREE char *copy = qd_format("%s", path);
    return qd_folder_make(dirname(copy), err);
}

bool qd_folder_sync_for(const char *path, qd_error *err) {
    QD_AUTOFREE char *copy = qd_format("%s", path);
    int folder = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool ok = folder >= 0 && fsync(folder) == 0;
    if (!ok)
        qd_error_set_errno(err, "Cannot sync the folder of %s", qd_path_name(path));
    if (folder >= 0)
        close(folder);
    return ok;
}

void qd_path_remove(const char *path) {
    FTS *tree = fts_open((char *[]){(char *)path, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    if (!tree)
        return;
    for (FTSENT *entry; (entry = fts_read(tree));)
        if (entry->fts_info != FTS_D)
            remove(entry->fts_path);
    fts_close(tree);
}

bool qd_folder_list(const char *folder, qd_file_visitor *visit, void *context, qd_error *err) {
    DIR *entries = opendir(folder);
    if (!entries)
        return qd_fail_errno(err, "Cannot list %s", qd_path_name(folder));
    bool ok = true;
    for (const struct dirent *entry; ok && (entry = readdir(entries));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            ok = visit(context, entry->d_name, err);
    closedir(entries);
    return ok;
}

static int by_name(const FTSENT **a, const FTSENT **b) {
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

bool qd_folder_walk(const char *folder, qd_file_visitor *visit, void *context, qd_error *err) {
    QD_AUTOFREE char *root = qd_format("%s/.", folder);
    FTS *tree = fts_open((char *[]){root, NULL}, FTS_LOGICAL, by_name);
    if (!tree)
        return qd_fail_errno(err, "Cannot list %s", qd_path_name(folder));
    bool ok = true;
    for (FTSENT *entry; ok && (entry = fts_read(tree));) {
        errno = entry->fts_errno;
        if (entry->fts_info == FTS_F)
            ok = visit(context, entry->fts_path + strlen(root) + 1, err);
        else if (entry->fts_errno)
            ok = qd_fail_errno(err, "Cannot list %s", entry->fts_name);
    }
    fts_close(tree);
    return ok;
}

bool qd_file_copy(const char *from, const char *to, qd_error *err) {
    enum { PIECE = 8 << 20 };
    qd_mapping file;
    qd_writer *writer = qd_mapping_open(&file, from, err) ? qd_writer_open(to, err) : NULL;
    for (size_t at = 0; writer && at < file.size; at += PIECE) {
        size_t size = file.size - at < PIECE ? file.size - at : PIECE;
        qd_writer_add(writer, file.bytes + at, size);
        qd_mapping_evict(file.bytes + at, size);
    }
    qd_mapping_close(&file);
    return writer && qd_writer_commit(writer, err);
}
