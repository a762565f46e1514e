#include "core/estimate/rates.h"

#include <fcntl.h>
#include <malloc.h>
#include <sched.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/base/clock.h"
#include "core/base/file.h"
#include "core/base/hash.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/estimate/timing.h"
#include "core/selftest/selftest.h"
#include "kernels/module.h"

enum { NARROWEST = 128, WIDEST = 2048 };

qd_ops qd_rates_back_end(const qd_rates *rates, bool exact) {
    /* Only the CPU prepacks weights, and not when it is exact. */
    const qd_ops *cpu =
        rates->on_host && !exact ? qd_backend_load("cpu", &(const char *){0}) : NULL;
    return (qd_ops){.work_type = rates->work, .prepacked_bytes = cpu ? cpu->prepacked_bytes : NULL};
}

static bool measure_host(qd_rates *rates, const char *path, qd_error *err) {
    enum { WORDS = 20000, BYTES = 8 << 20 };
    json_auto_t *words = json_object();
    for (int i = 0; i < WORDS; i++) {
        QD_AUTOFREE char *word = qd_format("word%d", i);
        json_object_set_new(words, word, json_integer(i));
    }
    QD_AUTOFREE char *text = qd_json_text(words);
    char *bytes = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED)
        return qd_fail_errno(err, "Cannot time the memory");
    double start = qd_seconds_now();
    memset(bytes, 1, BYTES);
    rates->touch_seconds = qd_seconds_lap(&start) / BYTES;
    json_decref(json_loads(text, 0, NULL));
    rates->parse_seconds = qd_seconds_lap(&start) / (double)strlen(text);
    qd_hash(bytes, BYTES);
    rates->hash_seconds = qd_seconds_lap(&start) / BYTES;
    bool ok = qd_file_write(path, bytes, 1, err);
    rates->file_seconds = qd_seconds_lap(&start);
    ok = ok && qd_file_write(path, bytes, BYTES, err);
    rates->write_seconds = qd_seconds_lap(&start) / BYTES;
    qd_path_remove(path);
    munmap(bytes, BYTES);
    return ok;
}

/* The first line of a file in /proc, or an empty one. */
static char *first_line(const char *path) {
    char line[128] = "";
    FILE *file = fopen(path, "re");
    bool found = file && fgets(line, sizeof line, file);
    if (file)
        fclose(file);
    return qd_format("%s", found ? line : "");
}

static int64_t resident_bytes(void) {
    malloc_trim(0);
    QD_AUTOFREE char *pages = first_line("/proc/self/statm");
    return strtoll(pages + strcspn(pages, " "), NULL, 10) * sysconf(_SC_PAGESIZE);
}

static bool measure_device(qd_rates *rates, const char *id, bool exact, qd_error *err) {
    double start = qd_seconds_now();
    qd_device *device = qd_device_open(id, exact, qd_device_give_up, err);
    bool ok = device && qd_selftest_trust(device, err);
    if (ok) {
        *rates = (qd_rates){.open_seconds = qd_seconds_lap(&start),
                            .device_bytes = device->bytes,
                            .work = device->work,
                            .on_host = device->on_host};
        /* A GPU needs wide layers to show its speed, and a CPU would take too long over them. */
        double seconds = qd_time_tasks(rates->prices, device, NARROWEST);
        qd_arena_free(&device->scratch);
        rates->idle_bytes = resident_bytes();
        if (seconds < 1)
            qd_time_tasks(rates->prices, device, 4 * NARROWEST);
        if (seconds < 1 && !rates->on_host)
            qd_time_tasks(rates->prices, device, WIDEST);
    }
    qd_device_close(device);
    return ok;
}

/* About a third of an H100, with its memory. The host is timed as usual. */
static bool assume_gpu(qd_rates *rates) {
    static const double picoseconds[QD_TASKS] = {
        [QD_TRANSFER] = 1000,  [QD_ELEMENTWISE] = 8,
        [QD_NORMALIZE] = 8,    [QD_GATE_VALUES] = 8,
        [QD_PRODUCT] = 0.008,  [QD_READ_FACTOR] = 2,
        [QD_GRAM] = 0.015,     [QD_INTEGER_PRODUCT] = 0.006,
        [QD_ATTEND] = 0.05,    [QD_ATTEND_BACKWARD] = 0.15,
        [QD_ROUND] = 8,        [QD_ROUND_BACKWARD] = 12,
        [QD_TRANSFORM] = 0.03, [QD_TRANSFORM_BACKWARD] = 0.1,
        [QD_INVERT] = 100,     [QD_SEARCH] = 100,
        [QD_PACK] = 2,         [QD_UNPACK] = 2,
        [QD_FACTORIZE] = 0.2,  [QD_ROUND_COLUMNS] = 0.3,
        [QD_CHOOSE] = 8,       [QD_COMPARE] = 16};
    *rates = (qd_rates){.open_seconds = 5,
                        .idle_bytes = (int64_t)2 << 30,
                        .device_bytes = (int64_t)80 << 30,
                        .work = QD_BF16};
    for (int task = 0; task < QD_TASKS; task++)
        rates->prices[task].wide.seconds = picoseconds[task] * 1e-12;
    return true;
}

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value ? value : "";
}

static char *saved_path(const char *folder, const char *device, bool exact, qd_error *err) {
    qd_digest program;
    if (!qd_file_hash("/proc/self/exe", &program, &(int64_t){0}, err))
        return NULL;
    cpu_set_t processors = {0};
    sched_getaffinity(0, sizeof processors, &processors);
    QD_AUTOFREE char *boot = first_line("/proc/sys/kernel/random/boot_id");
    QD_AUTOFREE char *key = qd_format("%s %s %s %d %d %s %s %s", program.hex, boot, device, exact,
                                      CPU_COUNT(&processors), variable("OMP_NUM_THREADS"),
                                      variable("CUDA_VISIBLE_DEVICES"), variable("QUANTD_CPU"));
    return qd_format("%s/rates-%s", folder, qd_hash(key, strlen(key)).hex);
}

static bool load_saved(qd_rates *rates, const char *path) {
    qd_mapping saved;
    bool found = qd_mapping_open(&saved, path, &(qd_error){0}) && saved.size == sizeof *rates;
    if (found)
        memcpy(rates, saved.bytes, sizeof *rates);
    qd_mapping_close(&saved);
    return found;
}

bool qd_rates_obtain(qd_rates *rates, const char *folder, const char *device, bool exact,
                     qd_error *err) {
    QD_AUTOFREE char *path = saved_path(folder, device, exact, err);
    if (!path || load_saved(rates, path))
        return path;
    /* One process at a time, or they would time each other. */
    int lock = open(folder, O_RDONLY | O_CLOEXEC);
    flock(lock, LOCK_EX);
    bool ok = load_saved(rates, path) ||
              ((strcmp(device, "remote") == 0 ? assume_gpu(rates)
                                              : measure_device(rates, device, exact, err)) &&
               measure_host(rates, path, err) && qd_file_write(path, rates, sizeof *rates, err));
    close(lock);
    return ok;
}
