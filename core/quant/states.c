#include "core/quant/states.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/base/file.h"
#include "core/base/memory.h"

static size_t size_of(qd_mat rows) {
    return (size_t)(rows.rows * rows.cols) * sizeof(float);
}

static bool map_file(qd_states *states, const char *folder, int64_t rows, int64_t width,
                     qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/states", folder);
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0)
        return qd_fail_errno(err, "Cannot make a file for the samples' states");
    unlink(path);
    qd_mat all = qd_mat_of(NULL, QD_F32, rows, width);
    /* A page that found no room on the disk later would be a signal, and not an error. */
    errno = posix_fallocate(file, 0, (off_t)size_of(all));
    all.data =
        errno ? MAP_FAILED : mmap(NULL, size_of(all), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    bool ok = all.data != MAP_FAILED || qd_fail_errno(err, "Cannot keep the samples' states");
    close(file);
    if (ok)
        *states = (qd_states){all, true};
    return ok;
}

bool qd_states_new(qd_states *states, qd_arena *arena, bool kept, const char *folder, int64_t rows,
                   int64_t width, qd_error *err) {
    const qd_device *device = arena->device;
    if (!kept && !device->count)
        return map_file(states, folder, rows, width, err);
    /* On a counting device any address will do for a file. */
    *states =
        (qd_states){kept ? qd_arena_mat(arena, QD_F32, rows, width)
                         : qd_mat_of(device->ops->alloc(4 * rows * width), QD_F32, rows, width),
                    !kept};
    return true;
}

void qd_states_unmap(const qd_device *device, qd_states states) {
    if (states.in_file && !device->count)
        munmap(states.rows.data, size_of(states.rows));
}

/* Where the device is the host, mapped pages would take the very memory that is short. */
static void let_go(const qd_device *device, qd_mat mapped) {
    if (device->on_host)
        qd_mapping_evict(mapped.data, size_of(mapped));
}

qd_mat qd_states_open(qd_device *device, qd_states states, int64_t first, int64_t count) {
    if (!states.in_file)
        return qd_mat_rows(states.rows, first, count);
    qd_mat copy = qd_scratch(device, QD_F32, count, states.rows.cols);
    qd_states_read(device, copy, states, first);
    return copy;
}

void qd_states_read(qd_device *device, qd_mat into, qd_states states, int64_t first) {
    qd_mat own = qd_mat_rows(states.rows, first, into.rows);
    if (states.in_file) {
        device->ops->upload(into, own.data, QD_F32);
        let_go(device, own);
    } else {
        device->ops->copy(into, own);
    }
}

void qd_states_write(qd_device *device, qd_states states, int64_t first, qd_mat from) {
    qd_mat own = qd_mat_rows(states.rows, first, from.rows);
    if (states.in_file) {
        device->ops->download(own.data, QD_F32, from);
        let_go(device, own);
    } else if (own.data != from.data) {
        device->ops->copy(own, from);
    }
}
