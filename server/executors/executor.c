#include "server/executors/executor.h"

#include <string.h>

#include "core/base/memory.h"

static const qd_executor *const executors[] = {&qd_local_executor, &qd_slurm_executor,
                                               &qd_kubernetes_executor};

bool qd_executor_choose(qd_executor *executor, const char *name, const char *template,
                        const qd_remote *settings, qd_error *err) {
    for (size_t i = 0; i < QD_COUNT(executors); i++) {
        if (strcmp(executors[i]->name, name) != 0)
            continue;
        *executor = *executors[i];
        executor->template = template;
        executor->settings = settings;
        return !executor->check || executor->check(executor, err);
    }
    return qd_fail(err, QD_MALFORMED, "--executor must be local, slurm or kubernetes, not '%s'.",
                   name);
}

json_t *qd_executor_names(void) {
    json_t *names = json_array();
    for (size_t i = 0; i < QD_COUNT(executors); i++)
        json_array_append_new(names, json_string(executors[i]->name));
    return names;
}
