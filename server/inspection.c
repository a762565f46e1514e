#include "server/inspection.h"

#include <pthread.h>
#include <string.h>
#include <sys/stat.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/store/stage.h"
#include "server/devices.h"
#include "server/folder.h"
#include "server/process/child.h"

/* Limits that only a child that is stuck should meet, even on a busy host with a slow disk. */
enum { LEAST_SECONDS = 120, ESTIMATE_SECONDS = 600, SLOWEST_BYTES_A_SECOND = 1 << 20 };
enum { PATIENCE_SECONDS = 10, MOST_AT_ONCE = 4 };

/* Children go one at a time, since each can take hundreds of megabytes. But one that is slow keeps
 * the next waiting only for so long. */
typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t ended;
    int running;
} line;

static line uploads = {.mutex = PTHREAD_MUTEX_INITIALIZER, .ended = PTHREAD_COND_INITIALIZER},
            estimates = {.mutex = PTHREAD_MUTEX_INITIALIZER, .ended = PTHREAD_COND_INITIALIZER};

static void await_turn(line *self) {
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += PATIENCE_SECONDS;
    pthread_mutex_lock(&self->mutex);
    while (self->running &&
           pthread_cond_clockwait(&self->ended, &self->mutex, CLOCK_MONOTONIC, &deadline) == 0)
        continue;
    while (self->running == MOST_AT_ONCE)
        pthread_cond_wait(&self->ended, &self->mutex);
    self->running++;
    pthread_mutex_unlock(&self->mutex);
}

static json_t *ask(line *self, const char *const arguments[], double seconds, qd_error *err) {
    await_turn(self);
    json_t *answer = qd_child_ask(arguments, seconds, err);
    pthread_mutex_lock(&self->mutex);
    self->running--;
    pthread_cond_broadcast(&self->ended);
    pthread_mutex_unlock(&self->mutex);
    return answer;
}

static double seconds_to_read(const char *path) {
    struct stat status = {0};
    stat(path, &status);
    return (double)status.st_size / SLOWEST_BYTES_A_SECOND;
}

typedef struct {
    const char *folder;
    double seconds;
} allowance;

static bool allow_for_file(void *context, const char *relative, qd_error *err) {
    (void)err;
    allowance *self = context;
    QD_AUTOFREE char *path = qd_format("%s/%s", self->folder, relative);
    self->seconds += seconds_to_read(path);
    return true;
}

json_t *qd_inspect_checkpoint(const char *folder, qd_error *err) {
    allowance time = {.folder = folder, .seconds = LEAST_SECONDS};
    return qd_folder_walk(folder, allow_for_file, &time, err)
               ? ask(&uploads, (const char *[]){"quantd", "inspect", folder, NULL}, time.seconds,
                     err)
               : NULL;
}

json_t *qd_inspect_corpus(const char *path, const char *format, const char *field, qd_error *err) {
    if ((format && !*format) || (field && !*field)) {
        qd_error_set(err, QD_INVALID,
                     "The format or the field is empty. Name it, or leave it out.");
        return NULL;
    }
    const char *arguments[8] = {"quantd", "inspect-corpus", path}, **next = arguments + 3;
    if (format) {
        *next++ = "--corpus-format";
        *next++ = format;
    }
    if (field) {
        *next++ = "--field";
        *next = field;
    }
    return ask(&uploads, arguments, LEAST_SECONDS + seconds_to_read(path), err);
}

/* The first that opened when it was last probed, or else the first. */
static const char *device_to_time(const json_t *devices) {
    json_auto_t *unavailable = qd_devices_unavailable();
    for (size_t i = 0; i < json_array_size(devices); i++) {
        const char *id = qd_json_string(json_array_get(devices, i), "id");
        if (!qd_json_find(unavailable, "id", id))
            return id;
    }
    return qd_json_string(json_array_get(devices, 0), "id");
}

static json_t *estimate_on(const char *device, const qd_stage *stage, qd_error *err) {
    const char *arguments[] = {"quantd",   "estimate", qd_stage_folder(stage),
                               "--device", device,     NULL};
    return ask(&estimates, arguments, ESTIMATE_SECONDS, err);
}

json_t *qd_inspect_job(const qd_api_config *config, const json_t *plan, qd_error *err) {
    qd_stage *stage = qd_stage_new(config->store, err);
    json_t *estimate = NULL;
    if (stage && qd_job_folder_lay_out(config->store, qd_stage_folder(stage), plan, err)) {
        const char *device = device_to_time(config->devices);
        if (strcmp(device, "cuda") != 0) /* a cluster's: this machine's GPUs have numbers */
            estimate = estimate_on(device, stage, err);
        /* Where a GPU cannot be timed, the job still needs its sizes, to wait for one with room. */
        if (!estimate && strncmp(device, "cuda", 4) == 0)
            estimate = estimate_on("remote", stage, err);
    }
    qd_stage_free(stage);
    return estimate;
}
