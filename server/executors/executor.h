/* Where workers run. An executor only starts, watches and ends `quantd run JOB_DIR`. Progress, logs
 * and results pass through the job's folder, which has the same path everywhere. */
#pragma once

#include <sys/types.h>

#include "server/remote/remote.h"

/* One worker. */
typedef struct {
    const char *name;   /* the same for every attempt at a job, so a new daemon finds the worker */
    const char *folder; /* its output goes to worker.log there */
    const char *device; /* for --device */
    int64_t gpus, host_bytes, seconds; /* what to ask an engine for */
    pid_t process;                     /* the local executor's */
} qd_work;

typedef struct {
    enum { QD_ABSENT, QD_PENDING, QD_RUNNING, QD_ENDED } state;
    qd_error why; /* what it waits for, or how it ended, as in "exited with status 1" */
} qd_sighting;

typedef struct qd_executor qd_executor;

/* A failure of `poll` or `cancel` says nothing about the worker, and the call is made again. */
struct qd_executor {
    const char *name;
    bool remote; /* its workers outlive the daemon */
    /* Called once, to check `template` and `settings`. May be NULL. */
    bool (*check)(const qd_executor *self, qd_error *err);
    bool (*submit)(const qd_executor *self, qd_work *work, qd_error *err);
    bool (*poll)(const qd_executor *self, qd_work *work, qd_sighting *seen, qd_error *err);
    /* Succeeds once no worker is left, and the name can be submitted again. */
    bool (*cancel)(const qd_executor *self, qd_work *work, qd_error *err);

    const char *template; /* the text of --worker-template, or NULL */
    const qd_remote *settings;
};

extern const qd_executor qd_local_executor, qd_slurm_executor, qd_kubernetes_executor;

bool qd_executor_choose(qd_executor *executor, const char *name, const char *template,
                        const qd_remote *settings, qd_error *err);
json_t *qd_executor_names(void);
