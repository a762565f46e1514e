/* A worker as a child of the daemon. */
#include <fcntl.h>
#include <unistd.h>

#include "core/base/memory.h"
#include "server/executors/executor.h"
#include "server/process/child.h"

static bool submit(const qd_executor *self, qd_work *work, qd_error *err) {
    (void)self;
    QD_AUTOFREE char *path = qd_format("%s/worker.log", work->folder);
    int log = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (log < 0)
        return qd_fail_errno(err, "Cannot open the worker's log");
    const char *arguments[] = {"quantd", "run", work->folder, "--device", work->device, NULL};
    work->process = qd_child_start(arguments, log, log, err);
    close(log);
    return work->process > 0;
}

static bool poll(const qd_executor *self, qd_work *work, qd_sighting *seen, qd_error *err) {
    (void)self, (void)err;
    int status;
    *seen = (qd_sighting){work->process > 0 ? QD_RUNNING : QD_ABSENT};
    if (work->process > 0 && qd_child_wait(work->process, 0, &status)) {
        QD_AUTOFREE char *end = qd_child_describe_end(status);
        seen->state = QD_ENDED;
        qd_error_set(&seen->why, QD_OK, "%s", end);
        work->process = 0;
    }
    return true;
}

static bool cancel(const qd_executor *self, qd_work *work, qd_error *err) {
    (void)self, (void)err;
    if (work->process > 0)
        qd_child_kill(work->process);
    work->process = 0;
    return true;
}

const qd_executor qd_local_executor = {"local", false, NULL, submit, poll, cancel};
