/* Preloaded into the daemon and its workers, to make changes to the data folder fail on demand.
 * FAULTS names the control file, which lies beside that folder: FOLDER.faults. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* Calls numbered from `first` up to `end` fail with `error`. */
static struct { atomic_int calls, first, end, error; } * control;
static char folder[PATH_MAX];

__attribute__((constructor)) static void start(void) {
    const char *path = getenv("FAULTS");
    if (!path)
        abort();
    int file = open(path, O_RDWR);
    control = mmap(NULL, sizeof *control, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    snprintf(folder, sizeof folder, "%.*s/", (int)(strlen(path) - strlen(".faults")), path);
}

static bool fails_at(const char *path) {
    if (!control || strncmp(path, folder, strlen(folder)) != 0)
        return false;
    int call = control->calls++;
    if (call < control->first || call >= control->end)
        return false;
    errno = control->error;
    return true;
}

static bool fails_on(int descriptor) {
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return readlink(link, path, sizeof path - 1) > 0 && fails_at(path);
}

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's own are reserved
ssize_t write(int file, const void *bytes, size_t size) {
    return fails_on(file) ? -1 : REAL(write)(file, bytes, size);
}

ssize_t pwrite64(int file, const void *bytes, size_t size, off64_t offset) {
    return fails_on(file) ? -1 : REAL(pwrite64)(file, bytes, size, offset);
}

/* stdio does not write through the symbol `write`. Only large pieces count, as small ones wait in
 * its buffer. */
size_t fwrite(const void *items, size_t size, size_t count, FILE *file) {
    return size * count > BUFSIZ && fails_on(fileno(file)) ? 0
                                                           : REAL(fwrite)(items, size, count, file);
}

int fflush(FILE *file) {
    return file && fails_on(fileno(file)) ? EOF : REAL(fflush)(file);
}

int fsync(int file) {
    return fails_on(file) ? -1 : REAL(fsync)(file);
}

int fdatasync(int file) {
    return fails_on(file) ? -1 : REAL(fdatasync)(file);
}

int rename(const char *from, const char *to) {
    return fails_at(to) ? -1 : REAL(rename)(from, to);
}

int link(const char *from, const char *to) {
    return fails_at(to) ? -1 : REAL(link)(from, to);
}

int mkdir(const char *path, mode_t mode) {
    return fails_at(path) ? -1 : REAL(mkdir)(path, mode);
}

/* A disk that stays full says so. */
int statvfs64(const char *path, struct statvfs64 *disk) {
    int status = REAL(statvfs64)(path, disk);
    if (control->calls >= control->first && control->end == INT_MAX)
        disk->f_bavail = 0;
    return status;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
