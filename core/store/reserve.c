#include "core/store/reserve.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <sqlite3.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

/* Room for a whole write-ahead log, and for deleting a checkpoint of QD_MAX_FILES files. Slices are
 * small, since whatever filled the disk will take what SQLite leaves of one. */
enum { RESERVE_BYTES = 8 << 20, SLICE_BYTES = 64 << 10 };

static char path[PATH_MAX]; /* a process has one store */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static sqlite3_vfs *plain;

static off_t reserve_size(void) {
    struct stat status;
    return stat(path, &status) == 0 ? status.st_size : 0;
}

bool qd_reserve_draw(void) {
    pthread_mutex_lock(&mutex);
    off_t size = reserve_size();
    bool drawn = size && truncate(path, MAX(size - SLICE_BYTES, 0)) == 0;
    pthread_mutex_unlock(&mutex);
    return drawn;
}

bool qd_reserve_fill(qd_error *err) {
    pthread_mutex_lock(&mutex);
    off_t size = reserve_size();
    int file = size < RESERVE_BYTES ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600) : -1;
    int fault = size < RESERVE_BYTES && file < 0 ? errno : 0;
    for (; !fault && size < RESERVE_BYTES; size += SLICE_BYTES)
        fault = posix_fallocate(file, size, SLICE_BYTES);
    if (file >= 0)
        close(file);
    pthread_mutex_unlock(&mutex);
    /* Any other fault, such as a limit on the size of files, only leaves the reserve short. */
    errno = fault;
    return !qd_is_out_of_space(fault) || qd_fail_errno(err, "Cannot store anything more");
}

/* It follows the plain VFS's own part of each open file. */
typedef struct {
    sqlite3_io_methods methods;
    const sqlite3_io_methods *plain;
} wrapping;

static wrapping *wrapping_of(sqlite3_file *file) {
    return (wrapping *)((char *)file + plain->szOsFile);
}

static bool try_again(int status) {
    return (status == SQLITE_FULL || (status != SQLITE_OK && qd_is_out_of_space(errno))) &&
           qd_reserve_draw();
}

static int write_file(sqlite3_file *file, const void *bytes, int size, sqlite3_int64 offset) {
    int status;
    do
        status = wrapping_of(file)->plain->xWrite(file, bytes, size, offset);
    while (try_again(status));
    return status;
}

static int map_index(sqlite3_file *file, int page, int size, int extend, void volatile **memory) {
    int status;
    do {
        errno = 0;
        status = wrapping_of(file)->plain->xShmMap(file, page, size, extend, memory);
    } while (try_again(status));
    return status;
}

static int open_file(sqlite3_vfs *vfs, const char *name, sqlite3_file *file, int flags, int *got) {
    (void)vfs;
    int status;
    do {
        errno = 0;
        status = plain->xOpen(plain, name, file, flags, got);
    } while (try_again(status));
    if (status != SQLITE_OK)
        return status;
    wrapping *own = wrapping_of(file);
    *own = (wrapping){.methods = *file->pMethods, .plain = file->pMethods};
    own->methods.xWrite = write_file;
    own->methods.xShmMap = own->plain->xShmMap ? map_index : NULL;
    file->pMethods = &own->methods;
    return status;
}

const char *qd_reserve_vfs(const char *data_folder) {
    static sqlite3_vfs vfs;
    snprintf(path, sizeof path, "%s/quantd.reserve", data_folder);
    if (!plain) {
        plain = sqlite3_vfs_find(NULL);
        vfs = *plain;
        vfs.zName = "reserve";
        vfs.szOsFile += sizeof(wrapping);
        vfs.xOpen = open_file;
        sqlite3_vfs_register(&vfs, false);
    }
    return vfs.zName;
}
