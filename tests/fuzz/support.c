#undef mmap
#undef munmap
#include "tests/fuzz/support.h"

#include <limits.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/base/file.h"

qd_view next_part(qd_view *input) {
    const qd_view separator = QD_VIEW("\n=====\n"); /* as in seeds.py */
    const char *found = memmem(input->bytes, input->size, separator.bytes, separator.size);
    qd_view part = qd_view_cut(*input, 0, found ? (size_t)(found - input->bytes) : input->size);
    *input = qd_view_after(qd_view_from(*input, part.size), separator);
    return part;
}

char *next_string(qd_view *input) {
    qd_view part = next_part(input);
    return part.size ? strndup(part.bytes, part.size) : NULL;
}

static char folder[PATH_MAX];

static void remove_folder(void) {
    qd_path_remove(folder);
}

const char *scratch_folder(void) {
    if (!*folder) {
        const char *parent = getenv("TMPDIR");
        snprintf(folder, sizeof folder, "%s/quantd-fuzz-XXXXXX", parent ? parent : P_tmpdir);
        if (!mkdtemp(folder) || atexit(remove_folder))
            abort();
    }
    return folder;
}

const char *scratch_file(const char *name, qd_view content) {
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", scratch_folder(), name);
    unlink(path);
    if (content.size) { /* without qd_file_write's syncing, which would take most of the time */
        FILE *file = fopen(path, "w");
        if (!file || !fwrite(content.bytes, content.size, 1, file) || fclose(file))
            abort();
    }
    return path;
}

bool accepted(bool ok, const qd_error *err) {
    if (ok)
        return true;
    qd_view message = qd_view_of(err->message);
    if (message.size && qd_view_valid(message) == message.size &&
        (err->code == QD_MALFORMED || err->code == QD_INVALID || err->code == QD_TOO_LARGE ||
         err->code == QD_NOT_FOUND))
        return false;
    fprintf(stderr, "A bad refusal, as %s: %s\n", qd_code_name(err->code), err->message);
    abort();
}

/* The bytes from a file's end to the end of its last page. */
static size_t slack(size_t size) {
    return -size % (size_t)sysconf(_SC_PAGESIZE);
}

void *guarded_mmap(void *at, size_t size, int protection, int flags, int file, off_t offset) {
    char *bytes = mmap(at, size, protection, flags, file, offset);
    if (bytes != MAP_FAILED)
        ASAN_POISON_MEMORY_REGION(bytes + size, slack(size));
    return bytes;
}

int guarded_munmap(void *bytes, size_t size) {
    ASAN_UNPOISON_MEMORY_REGION(bytes, size + slack(size));
    return munmap(bytes, size);
}
