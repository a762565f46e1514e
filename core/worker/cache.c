#include "core/worker/cache.h"

#include "core/base/file.h"
#include "core/base/memory.h"
#include "core/plan/identity.h"
#include "core/plan/options.h"

char *qd_worker_cache_folder(const qd_worker *w) {
    QD_AUTOFREE char *cache = qd_worker_path(w, "cache");
    return qd_worker_path(w, qd_path_exists(cache) ? "cache" : "work");
}

char *qd_worker_cache_path(qd_worker *w, const char *kind, json_t *key) {
    if (w->device->count) { /* a path that is never there, so that all the work counts */
        json_decref(key);
        return qd_format("%s", "");
    }
    qd_digest program = {0};
    int64_t size;
    bool known = qd_file_hash("/proc/self/exe", &program, &size, w->err);
    json_auto_t *whole =
        json_pack("[o, s, s, b]", key, program.hex, w->device->name, w->device->exact);
    QD_AUTOFREE char *cache = qd_worker_cache_folder(w);
    return known ? qd_format("%s/%s-%s", cache, kind, qd_digest_of(whole).hex) : NULL;
}

json_t *qd_worker_teacher_key(const qd_worker *w) {
    return json_pack("{s:O*, s:O*, s:O*, s:O*}", "checkpoint",
                     json_object_get(qd_worker_input(w, "checkpoint"), "sha256"), "adapter",
                     json_object_get(qd_worker_input(w, "adapter"), "sha256"), "family",
                     qd_job_options_get(&w->options, &w->options.family), "router_sharpness",
                     qd_job_options_get(&w->options, &w->options.router_sharpness));
}

bool qd_worker_trace(qd_worker *w, qd_trace *trace, const char *path, qd_model *model,
                     qd_part_kind part) {
    qd_progress progress = qd_worker_begin(w, part);
    if (qd_path_exists(path))
        return qd_trace_load(trace, path, w->err);
    QD_AUTOFREE char *journal = qd_worker_journal(w, qd_path_name(path));
    qd_trace_run(trace, model, journal, progress);
    return !qd_worker_may_share(w) || qd_trace_save(trace, path, w->err);
}
