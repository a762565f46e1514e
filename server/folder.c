#include "server/folder.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/store/jobs.h"
#include "core/store/objects.h"

/* Adds the input's files to `listing`, for the worker to verify. */
static bool link_input(qd_store *store, const char *folder, const char *role, const json_t *input,
                       json_t *listing, qd_error *err) {
    const char *kind = qd_json_string(input, "kind"), *name = qd_json_string(input, "name");
    QD_AUTOFREE char *target = qd_format("%s/inputs/%s", folder, role);
    if (!qd_folder_make_for(target, err))
        return false;
    if (strcmp(kind, "job") == 0) {
        QD_AUTOFREE char *source = qd_jobs_path(store, name, "diagnostics.json");
        return link(source, target) == 0 ||
               qd_fail_errno(err, "Cannot link the diagnostics of job %s", name);
    }
    json_auto_t *record = qd_object_find(store, kind, name, err);
    json_object_set(listing, role, json_object_get(record, "files"));
    return record && qd_object_link(store, record, target, err);
}

bool qd_job_folder_lay_out(qd_store *store, const char *folder, const json_t *plan, qd_error *err) {
    QD_AUTOFREE char *plan_path = qd_format("%s/job.json", folder);
    QD_AUTOFREE char *cache = qd_format("%s/cache", folder);
    if (!qd_path_exists(plan_path) &&
        !(qd_folder_make(folder, err) && qd_json_save(plan_path, plan, err)))
        return false;
    if (symlink("../../cache", cache) != 0 && errno != EEXIST)
        return qd_fail_errno(err, "Cannot link the cache");
    json_auto_t *listing = json_object();
    const char *role;
    const json_t *input;
    json_object_foreach (json_object_get(plan, "inputs"), role, input)
        if (!link_input(store, folder, role, input, listing, err))
            return false;
    QD_AUTOFREE char *listing_path = qd_format("%s/inputs.json", folder);
    return qd_json_save(listing_path, listing, err);
}
