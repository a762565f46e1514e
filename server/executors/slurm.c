/* A worker as a Slurm batch job, found by its name. sacct is not used: it needs accounting. */
#include <stdio.h>
#include <string.h>

#include "core/base/file.h"
#include "core/base/memory.h"
#include "server/executors/slurm_flags.h"
#include "server/process/child.h"

/* sbatch refuses the byte-order mark and the line ends of a file from another system. */
static char *script_of(const qd_executor *self) {
    const char *start = self->template ? self->template : "#!/bin/sh";
    start += qd_byte_order_mark(start, strlen(start));
    char *script = qd_format("%s\nexec \"$@\"\n", start), *end = script;
    for (const char *at = script; *at; at++)
        if (*at != '\r')
            *end++ = *at;
        else if (at[1] != '\n')
            *end++ = '\n';
    *end = '\0';
    return script;
}

static bool check(const qd_executor *self, qd_error *err) {
    QD_AUTOFREE char *script = script_of(self);
    if (strncmp(script, "#!", 2) != 0)
        return qd_fail(err, QD_INVALID,
                       "--worker-template must be a batch script, which starts with #!/bin/sh.");
    if (!qd_slurm_check_directives(script, err))
        return false;
    QD_AUTOFREE char *version = qd_child_read((const char *[]){"sbatch", "--version", NULL}, err);
    return version || qd_fail_within(err, "--executor slurm needs Slurm's commands on PATH");
}

static bool submit(const qd_executor *self, qd_work *work, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/slurm.sh", work->folder);
    QD_AUTOFREE char *script = script_of(self);
    json_auto_t *flags = qd_slurm_flags(script, work);
    // clang-format off
    const char *first[] = {
        "sbatch", "--job-name", work->name, "--dependency", "singleton", "--nodes", "1",
        "--chdir", work->folder, "--output", "worker.log", "--error", "worker.log",
        "--open-mode", "append"};
    // clang-format on
    const char *last[] = {path,       qd_child_program(), "run", work->folder,
                          "--device", work->device,       NULL};
    QD_AUTOFREE const char **arguments =
        QD_NEW(const char *, QD_COUNT(first) + json_array_size(flags) + QD_COUNT(last));
    const char **next = mempcpy(arguments, first, sizeof first);
    for (size_t i = 0; i < json_array_size(flags); i++)
        *next++ = json_string_value(json_array_get(flags, i));
    memcpy(next, last, sizeof last);
    QD_AUTOFREE char *answer =
        qd_file_write(path, script, strlen(script), err) ? qd_child_read(arguments, err) : NULL;
    return answer != NULL;
}

static bool has_ended(const char *state) {
    static const char *const ends[] = {"COMPLETED", "FAILED",    "CANCELLED",
                                       "TIMEOUT",   "NODE_FAIL", "PREEMPTED",
                                       "BOOT_FAIL", "DEADLINE",  "OUT_OF_MEMORY"};
    for (size_t i = 0; i < QD_COUNT(ends); i++)
        if (strcmp(state, ends[i]) == 0)
            return true;
    return false;
}

/* Earlier attempts stay listed for some minutes. A live job counts first, and then the latest. */
static bool poll(const qd_executor *self, qd_work *work, qd_sighting *seen, qd_error *err) {
    (void)self;
    QD_AUTOFREE char *listing = qd_child_read(
        (const char *[]){"squeue", "--noheader", "--all", "--me", "--name", work->name, "--states",
                         "all", "--sort", "i", "--format", "job %i %T %r", NULL},
        err);
    if (!listing)
        return false;
    *seen = (qd_sighting){QD_ABSENT};
    for (char *rest = listing, *line; (line = strsep(&rest, "\n"));) {
        char id[32], state[32], reason[128] = "";
        if (sscanf(line, "job %31s %31s %127[^\n]", id, state, reason) < 2)
            continue; /* a warning */
        if (has_ended(state)) {
            seen->state = QD_ENDED;
            qd_error_set(&seen->why, QD_OK, "ended as %s in Slurm's job %s", state, id);
        } else {
            seen->state = strcmp(state, "RUNNING") == 0 || strcmp(state, "COMPLETING") == 0
                              ? QD_RUNNING
                              : QD_PENDING;
            qd_error_set(&seen->why, QD_OK, "Slurm's job %s is %s (%s)", id, state, reason);
            break;
        }
    }
    return true;
}

static bool cancel(const qd_executor *self, qd_work *work, qd_error *err) {
    qd_sighting seen;
    if (!poll(self, work, &seen, err))
        return false;
    if (seen.state == QD_ABSENT || seen.state == QD_ENDED)
        return true;
    QD_AUTOFREE char *answer =
        qd_child_read((const char *[]){"scancel", "--me", "--name", work->name, NULL}, err);
    return answer && qd_fail(err, QD_CONFLICT, "Slurm is ending the worker.");
}

const qd_executor qd_slurm_executor = {"slurm", true, check, submit, poll, cancel};
