#include "core/worker/worker.h"

#include <assert.h>
#include <fnmatch.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/plan/options.h"

bool qd_worker_read_plan(qd_worker *w) {
    assert(w->folder && w->result && w->err && !w->plan);
    QD_AUTOFREE char *plan = qd_worker_path(w, "job.json");
    w->plan = qd_json_load(plan, JSON_ALLOW_NUL, w->err);
    if (!w->plan || !qd_job_options_read(&w->options, json_object_get(w->plan, "request"), w->err))
        return false;
    return (w->options.type != QD_IMPORT && w->options.type != QD_PUBLISH) ||
           qd_fail(w->err, QD_INVALID, "Only the server imports and publishes.");
}

void qd_worker_close(qd_worker *w) {
    qd_provenance_free(w->provenance);
    qd_team_disband(&w->team);
    if (w->events)
        fclose(w->events);
    qd_tokenizer_free(w->tokenizer);
    free(w->tokenizer_folder);
    free(w->source_folder);
    free(w->adapter_folder);
    qd_corpus_free(w->corpus);
    qd_corpus_free(w->evaluation_corpus);
    qd_device_close(w->device);
    json_decref(w->plan);
    qd_job_options_free(&w->options);
    json_decref(w->result);
    json_decref(w->diagnostics);
    json_decref(w->warnings);
}

char *qd_worker_path(const qd_worker *w, const char *name) {
    return qd_format("%s/%s", w->folder, name);
}

json_t *qd_worker_input(const qd_worker *w, const char *role) {
    return json_object_get(json_object_get(w->plan, "inputs"), role);
}

char *qd_worker_input_path(const qd_worker *w, const char *role) {
    return qd_format("%s/inputs/%s", w->folder, role);
}

bool qd_worker_may_share(qd_worker *w) {
    qd_provenance_await(w->provenance);
    return !w->team.member;
}

char *qd_worker_journal(const qd_worker *w, const char *name) {
    return w->device->count ? NULL : qd_format("%s/work/%s.journal", w->folder, name);
}

char *qd_block_report_path(const char *folder, int32_t block) {
    return qd_format("%s/work/block-%d.json", folder, block);
}

bool qd_path_is_partial(const char *path) {
    return fnmatch("*.partial-??????", path, 0) == 0;
}
