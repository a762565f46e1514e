#include "core/worker/grids.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/plan/settings.h"

qd_assignment *qd_worker_assignment(qd_worker *w, const qd_job_options *options,
                                    const qd_checkpoint *source) {
    const qd_arch *arch = &source->weights.arch;
    QD_AUTOFREE char *path = qd_worker_path(w, "work/grids.json");
    if (!qd_path_exists(path)) {
        QD_AUTOFREE qd_assignment *resolved = qd_assignment_of(options, arch, source->type);
        json_auto_t *json = qd_assignment_to_json(arch, resolved);
        if (!qd_json_save(path, json, w->err))
            return NULL;
    }
    json_auto_t *stored = qd_json_load(path, 0, w->err);
    return stored ? qd_assignment_from_json(arch, stored, w->err) : NULL;
}
