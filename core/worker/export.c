#include "core/worker/export.h"

#include <unistd.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/export/artifact.h"
#include "core/export/shards.h"
#include "core/plan/gates.h"
#include "core/plan/identity.h"
#include "core/plan/options.h"
#include "core/plan/settings.h"
#include "core/plan/tensors_part.h"
#include "core/worker/diagnostics.h"
#include "core/worker/events.h"
#include "core/worker/judge.h"
#include "core/worker/models.h"
#include "core/worker/progress.h"

/* The artifact's manifest: once it is made, and once it is announced. */
static const char draft_name[] = "work/artifact.json", record_name[] = "artifact.json";

/* Holds nothing that differs between two runs of one job. */
static json_t *manifest_of(const qd_quantizing *q) {
    const qd_worker *w = q->w;
    json_t *request = qd_job_options_request(&w->options);
    qd_job_request_drop_metadata(request);
    json_t *inputs = json_object_get(w->plan, "inputs");
    return json_pack("{s:s, s:o, s:O, s:s, s:O*, s:s, s:s}", "family",
                     q->source->weights.arch.family->name, "request", request, "inputs", inputs,
                     "fingerprint", qd_fingerprint(&w->options, inputs).hex, "calibration",
                     json_object_get(w->result, "calibration"), "quantd_version", QD_VERSION,
                     "device", w->device->name);
}

static bool export(const qd_quantizing *q) {
    qd_worker *w = q->w;
    qd_progress_report(qd_worker_begin(w, QD_PART_EXPORT), 0, 1);
    QD_AUTOFREE char *draft = qd_worker_path(w, draft_name);
    json_auto_t *manifest = manifest_of(q);
    qd_export plan = {.format = qd_artifact_format_of(&w->options),
                      .folder = q->folder,
                      .shard_folder = q->shard_folder,
                      .origin = qd_worker_origin(w),
                      .source = q->source,
                      .arch = &q->weights->arch,
                      .assignment = q->recipe.assignment,
                      .device = w->device,
                      .listings = q->listings};
    QD_AUTOFREE char *outer_path = qd_shard_path(q->shard_folder, plan.arch, QD_OUTER_SHARD);
    qd_block *tables = qd_round_tables(w->device, q->weights, &q->recipe, q->head);
    qd_shard *outer = qd_shard_new(q->source, q->weights, tables);
    qd_block_free(tables);
    bool written = qd_shard_write(outer, outer_path, w->err);
    qd_shard_free(outer);
    if (!written)
        return false;
    json_t *tensors = qd_tensors_part(&w->options, plan.arch, plan.assignment, q->source->type,
                                      q->prices, json_object_get(w->diagnostics, "layers"));
    return qd_worker_publish(w, json_pack("{s:o}", "tensors", tensors)) &&
           qd_artifact_finish(&plan, manifest, w->diagnostics, w->err) &&
           qd_json_save(draft, manifest, w->err);
}

static bool remove_partial(void *folder, const char *relative, qd_error *err) {
    (void)err;
    QD_AUTOFREE char *path = qd_format("%s/%s", (char *)folder, relative);
    if (qd_path_is_partial(relative))
        qd_path_remove(path);
    return true;
}

/* The path of the manifest, or NULL until the artifact is made. The caller frees it. */
static char *manifest_path(const qd_worker *w) {
    QD_AUTOFREE char *record = qd_worker_path(w, record_name);
    QD_AUTOFREE char *draft = qd_worker_path(w, draft_name);
    const char *path = qd_path_exists(record) ? record : qd_path_exists(draft) ? draft : NULL;
    return path ? qd_format("%s", path) : NULL;
}

bool qd_artifact_is_made(const qd_worker *w) {
    QD_AUTOFREE char *path = manifest_path(w);
    return path != NULL;
}

bool qd_quantize_export(const qd_quantizing *q) {
    if (!q->w->team.member)
        return qd_folder_walk(q->folder, remove_partial, q->folder, q->w->err) && export(q);
    while (!qd_artifact_is_made(q->w)) /* a helper ends with its worker, so not for ever */
        usleep(20000);
    return true;
}

/* The card gains the domains. Of the gates only a miss goes into the files, so that those which are
 * met change no byte. */
static bool save_record(qd_worker *w, json_t *manifest, json_t *verdicts, qd_error *err) {
    QD_AUTOFREE char *folder = qd_worker_path(w, "artifact");
    QD_AUTOFREE char *record = qd_worker_path(w, record_name);
    QD_AUTOFREE char *draft = qd_worker_path(w, draft_name);
    if (qd_path_exists(record))
        return true;
    json_object_set(manifest, "gates", qd_gates_missed(verdicts) ? verdicts : NULL);
    if (!qd_artifact_describe_again(folder, manifest, w->diagnostics, err))
        return false;
    json_object_set(manifest, "gates", verdicts);
    if (!qd_json_save(record, manifest, err))
        return false;
    qd_path_remove(draft);
    return true;
}

bool qd_announce_artifact(qd_worker *w, qd_error *err) {
    QD_AUTOFREE char *path = manifest_path(w);
    if (!path || w->announced || !qd_worker_may_share(w))
        return true;
    json_auto_t *manifest = qd_json_load(path, 0, err);
    if (!manifest || !save_record(w, manifest, qd_judge_verdicts(w), err))
        return false;
    json_object_set(w->result, "calibration", json_object_get(manifest, "calibration"));
    json_object_set(w->result, "bits_per_weight", json_object_get(manifest, "bits_per_weight"));
    qd_worker_emit(w, json_pack("{s:s}", "type", "artifact"));
    w->announced = true;
    return true;
}
