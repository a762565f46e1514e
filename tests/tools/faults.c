/* Preloaded into the daemon and its workers, to make changes to the data folder fail on demand,
 * and to feign a stuck child, the passing of time and a network file system.
 * FAULTS names the control file, which lies beside that folder: FOLDER.faults. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

static struct {
    /* Calls numbered from `first` up to `end` fail with `error`, or with KILL end the process. An
     * `end` of INT_MAX is a disk that stays full. */
    atomic_int calls, first, end, error;
    atomic_int stalls;  /* how many of the next children hang as they start */
    atomic_int seconds; /* added to the monotonic clock */
    atomic_int shared;  /* the folder is on NFS, where no memory can be shared through a file */
} * control;
enum { KILL = -1 };
static atomic_llong room; /* on a full disk: what this process has cut off files, and not used */
static char folder[PATH_MAX];

__attribute__((constructor)) static void start(void) {
    const char *path = getenv("FAULTS");
    if (!path)
        abort();
    int file = open(path, O_RDWR);
    control = mmap(NULL, sizeof *control, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    snprintf(folder, sizeof folder, "%.*s/", (int)(strlen(path) - strlen(".faults")), path);
    if (getenv("QUANTD_PARENT_PID") && control->stalls > 0) {
        control->stalls--;
        pause();
    }
}

static bool is_full(void) {
    return control && control->calls >= control->first && control->end == INT_MAX;
}

static bool fails_at(const char *path) {
    if (!control || strncmp(path, folder, strlen(folder)) != 0)
        return false;
    int call = control->calls++;
    if (call < control->first || call >= control->end)
        return false;
    if (control->error == KILL)
        raise(SIGKILL);
    errno = control->error;
    return true;
}

typedef struct {
    char text[PATH_MAX];
} full_path;

static full_path path_of(int descriptor) {
    char link[32];
    full_path path = {""};
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return readlink(link, path.text, sizeof path.text - 1) > 0 ? path : (full_path){""};
}

static bool fails_on(int descriptor) {
    full_path path = path_of(descriptor);
    return fails_at(path.text);
}

/* A full disk still takes what needs no new block. */
static bool fits(int file, off64_t end) {
    struct stat status;
    long long growth = fstat(file, &status) == 0 && end > status.st_size ? end - status.st_size : 0;
    if (growth > room)
        return false;
    room -= growth;
    return true;
}

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's own are reserved
ssize_t write(int file, const void *bytes, size_t size) {
    return fails_on(file) ? -1 : REAL(write)(file, bytes, size);
}

ssize_t pwrite64(int file, const void *bytes, size_t size, off64_t offset) {
    bool fails = !(is_full() && fits(file, offset + (off64_t)size)) && fails_on(file);
    return fails ? -1 : REAL(pwrite64)(file, bytes, size, offset);
}

int posix_fallocate64(int file, off64_t offset, off64_t size) {
    return is_full() ? ENOSPC : REAL(posix_fallocate64)(file, offset, size);
}

int truncate64(const char *path, off64_t size) {
    struct stat status;
    if (is_full() && stat(path, &status) == 0)
        room += status.st_size - size;
    return REAL(truncate64)(path, size);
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
    return !is_full() && fails_on(file) ? -1 : REAL(fsync)(file);
}

int fdatasync(int file) {
    return !is_full() && fails_on(file) ? -1 : REAL(fdatasync)(file);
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
    if (is_full())
        disk->f_bavail = 0;
    return status;
}

int statfs64(const char *path, struct statfs64 *disk) {
    int status = REAL(statfs64)(path, disk);
    if (control && control->shared)
        disk->f_type = NFS_SUPER_MAGIC;
    return status;
}

void *mmap64(void *address, size_t size, int protection, int flags, int file, off64_t offset) {
    if (!control || !control->shared || file < 0 || !(flags & MAP_SHARED) ||
        !(protection & PROT_WRITE))
        return REAL(mmap64)(address, size, protection, flags, file, offset);
    errno = ENODEV;
    return MAP_FAILED;
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    int status = (int)syscall(SYS_clock_gettime, clock, now);
    if (control && clock == CLOCK_MONOTONIC)
        now->tv_sec += control->seconds;
    return status;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
