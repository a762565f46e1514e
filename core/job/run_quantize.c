/* The `quantize` job: probe, calibrate block by block, publish, evaluate. */
#include <unistd.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/experts.h"
#include "core/export/artifact.h"
#include "core/job/evaluation.h"
#include "core/job/gates.h"
#include "core/job/identity.h"
#include "core/job/keeper.h"
#include "core/job/options.h"
#include "core/job/settings.h"
#include "core/job/takeover.h"
#include "core/quant/calibrate.h"
#include "core/quant/rotate.h"

/* The artifact's manifest: once it is made, and once it is announced. */
static const char draft_name[] = "work/artifact.json", record_name[] = "artifact.json";

typedef struct {
    qd_worker *w;
    qd_checkpoint *source;
    qd_weights *weights; /* the source's, or their rotated view */
    qd_recipe recipe;
    char *folder, *shard_folder; /* see qd_export */
    qd_sequences samples;
    float *token_weights;
    qd_calibration *calibration;
    qd_keeper *keeper;
    json_t *listings; /* see qd_export; NULL where shards are not the artifact's */
    int32_t block;    /* the current one */
} quantizing;

static bool weigh_tokens(quantizing *q) {
    const json_t *options = q->w->options;
    if (qd_json_is(options, "weighting", "uniform"))
        return true;
    json_auto_t *window = json_array();
    if (qd_json_is(options, "weighting", "prior")) {
        json_t *prior = qd_stage_probe(q->w, &q->source->weights);
        if (!prior)
            return false;
        json_array_extend(window, json_object_get(prior, "weights"));
    } else {
        for (int32_t i = qd_setting(options, "probe.", "window"); i > 0; i--)
            json_array_append_new(window, json_integer(1));
    }
    q->token_weights = qd_prior_lay(window, (float)qd_json_real(options, "probe.floor"),
                                    &q->samples, &q->source->weights.arch);
    return true;
}

static bool gather_samples(quantizing *q) {
    const json_t *options = q->w->options;
    if (!qd_recipe_needs_text(&q->recipe))
        return true;
    if (qd_json_is(options, "states", "text"))
        return qd_worker_samples(q->w, &q->samples, &q->source->weights.arch, "corpus",
                                 "calibration.") &&
               weigh_tokens(q);
    q->token_weights = qd_stage_decode(q->w, &q->samples, &q->source->weights);
    if (!q->token_weights || qd_json_is(options, "weighting", "frontier"))
        return q->token_weights;
    free(q->token_weights);
    q->token_weights = NULL;
    return weigh_tokens(q);
}

static void report_block(void *context, int64_t done, int64_t total) {
    const quantizing *q = context;
    qd_keeper_report(q->keeper, q->block, done, total);
}

/* Waits for the last block's writing only now, so that one shard at most is in memory. */
static qd_shard *make_block(quantizing *q, json_t *report, qd_error *err) {
    qd_block *made = qd_calibration_quantize(q->calibration, q->block, report,
                                             (qd_progress){report_block, q}, err);
    qd_shard *shard = made && qd_keeper_wait(q->keeper)
                          ? qd_shard_new(q->w->device, q->source, q->weights, q->block, made)
                          : NULL;
    qd_block_free(made);
    return shard;
}

/* Takes the samples through the block as it is stored, so that a resumed job has the same. */
static bool advance(const quantizing *q, const qd_shard *shard, qd_error *err) {
    if (qd_recipe_has_independent_blocks(&q->recipe))
        return qd_calibration_advance(q->calibration, q->block, NULL, err);
    qd_block *stored = shard
                           ? qd_shard_block(shard, q->block)
                           : qd_shard_load(q->w->device, q->shard_folder, q->source, q->block, err);
    bool ok = stored && qd_calibration_advance(q->calibration, q->block, stored, err);
    qd_block_free(stored);
    return ok;
}

/* Makes the current block, unless that is done or another device has it, and moves on past it. */
static bool pass_block(quantizing *q, qd_error *err) {
    bool ours = qd_keeper_claim(q->keeper, q->block);
    json_t *report = ours ? json_object() : NULL;
    qd_shard *shard = ours ? make_block(q, report, err) : NULL;
    if ((ours && !shard) || !advance(q, shard, err) || !qd_keeper_wait(q->keeper)) {
        qd_shard_free(shard);
        json_decref(report);
        return false;
    }
    json_t *passing =
        json_pack("{s:o*}", "largest_activation", qd_calibration_largest(q->calibration));
    qd_keeper_add(q->keeper, (qd_passed_block){q->block, shard, report, passing});
    return true;
}

static void warn_of_fallbacks(qd_worker *w, const json_t *layers) {
    size_t count = qd_count_fallbacks(layers);
    if (count)
        qd_worker_warn(
            w,
            "%zu weights got nearest rounding, for want of tokens or of a usable Hessian. "
            "The layers' diagnostics list them.",
            count);
}

/* Goes through all the blocks, and then waits for those that other devices have. */
static bool sweep(quantizing *q) {
    qd_worker *w = q->w;
    int32_t count = qd_block_count(&q->source->weights.arch);
    QD_AUTOFREE char *work = qd_worker_path(w, "work");
    q->calibration = qd_calibration_new(w->device, q->weights, &q->recipe, &q->samples,
                                        q->token_weights, work, w->err);
    qd_error err = *w->err; /* the worker's own is the keeper's meanwhile */
    bool ok = q->calibration;
    for (q->block = 0; ok && q->block < count; q->block++)
        ok = pass_block(q, &err);
    qd_calibration_free(q->calibration);
    qd_arena_free(&w->device->scratch);
    if (!ok && qd_keeper_wait(q->keeper))
        *w->err = err;
    return ok && qd_keeper_collect(q->keeper);
}

static bool calibrate(quantizing *q) {
    qd_worker *w = q->w;
    const qd_arch *arch = &q->source->weights.arch;
    if (w->team.member && !qd_recipe_has_independent_blocks(&q->recipe))
        return true;
    int32_t parts = q->recipe.transform == QD_LEARNED ? QD_MAX(q->recipe.training.epochs, 1) : 1;
    qd_review_tokens(w, &q->recipe, arch, qd_sequences_rows(&q->samples));
    q->keeper = qd_keeper_new(w, arch, q->shard_folder, parts, q->listings);
    bool ok = sweep(q);
    while (ok && !w->team.member && !qd_keeper_is_complete(q->keeper)) /* a helper died */
        ok = sweep(q);
    qd_keeper_free(q->keeper);
    warn_of_fallbacks(w, qd_worker_layers(w, arch));
    return ok;
}

/* Holds nothing that differs between two runs of one job. */
static json_t *manifest_of(const quantizing *q) {
    const qd_worker *w = q->w;
    json_t *request = qd_options_nest(w->options);
    qd_options_drop_outward(request);
    json_t *inputs = json_object_get(w->plan, "inputs");
    return json_pack("{s:s, s:o, s:O, s:s, s:O*, s:s, s:s}", "family",
                     q->source->weights.arch.family->name, "request", request, "inputs", inputs,
                     "fingerprint", qd_fingerprint(w->options, inputs).hex, "calibration",
                     json_object_get(w->result, "calibration"), "quantd_version", QD_VERSION,
                     "device", w->device->name);
}

static bool export(quantizing *q) {
    qd_worker *w = q->w;
    qd_progress_report(qd_worker_begin(w, QD_PART_EXPORT), 0, 1);
    QD_AUTOFREE char *draft = qd_worker_path(w, draft_name);
    json_auto_t *manifest = manifest_of(q);
    qd_export plan = {(qd_format_kind)qd_option_choice(w->options, "format"),
                      q->folder,
                      q->shard_folder,
                      qd_worker_origin(w),
                      q->source,
                      &q->weights->arch,
                      &q->recipe.scheme,
                      w->device,
                      q->listings};
    QD_AUTOFREE char *outer_path = qd_shard_path(q->shard_folder, plan.arch, QD_OUTER_SHARD);
    qd_shard *outer = qd_shard_new(w->device, q->source, q->weights, QD_OUTER_SHARD, NULL);
    bool written = qd_shard_write(outer, outer_path, w->err);
    qd_shard_free(outer);
    return written && qd_artifact_finish(&plan, manifest, qd_worker_layers(w, plan.arch), w->err) &&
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

static bool is_made(const qd_worker *w) {
    QD_AUTOFREE char *path = manifest_path(w);
    return path != NULL;
}

/* A helper ends with its worker, so this cannot wait for ever. */
static bool await_export(const qd_worker *w) {
    while (!is_made(w))
        usleep(20000);
    return true;
}

static bool make_artifact(quantizing *q) {
    qd_worker *w = q->w;
    if (!qd_review_source(w, q->source) || !qd_folder_make(q->folder, w->err))
        return false;
    if (!w->team.member)
        qd_take_over(w, &q->weights->arch, qd_path_name(q->shard_folder));
    return gather_samples(q) && calibrate(q) &&
           (w->team.member
                ? await_export(w)
                : qd_folder_walk(q->folder, remove_partial, q->folder, w->err) && export(q));
}

/* Only a miss goes into the files, so that gates which are met change no byte. */
static bool save_record(qd_worker *w, json_t *manifest, json_t *verdicts, qd_error *err) {
    QD_AUTOFREE char *folder = qd_worker_path(w, "artifact");
    QD_AUTOFREE char *record = qd_worker_path(w, record_name);
    QD_AUTOFREE char *draft = qd_worker_path(w, draft_name);
    if (qd_path_exists(record))
        return true;
    json_object_set(manifest, "gates", qd_gates_missed(verdicts) ? verdicts : NULL);
    /* Even with no miss, since an interrupted run under other gates may have left one. */
    if (!qd_artifact_record_gates(folder, manifest, json_object_get(w->diagnostics, "layers"), err))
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
    if (!manifest || !save_record(w, manifest, qd_gates_verdicts(w), err))
        return false;
    json_object_set(w->result, "calibration", json_object_get(manifest, "calibration"));
    json_object_set(w->result, "bits_per_weight", json_object_get(manifest, "bits_per_weight"));
    qd_worker_emit(w, json_pack("{s:s}", "type", "artifact"));
    w->announced = true;
    return true;
}

bool qd_run_quantize(qd_worker *w) {
    qd_weights *teacher = qd_worker_open_model(w, "checkpoint");
    if (!teacher)
        return false;
    quantizing q = {w, (qd_checkpoint *)teacher, teacher, .folder = qd_worker_path(w, "artifact")};
    bool gguf = qd_json_is(w->options, "format", "gguf");
    q.shard_folder = qd_worker_path(w, gguf ? "work" : "artifact");
    q.listings = gguf ? NULL : json_object();
    q.recipe = qd_recipe_of(w->options, q.source->type);
    if (q.recipe.transform == QD_HADAMARD)
        q.weights = qd_rotated_weights(teacher, w->device, q.recipe.seed);
    bool made = is_made(w);
    for (qd_part_kind part = QD_PART_PROBE; made && part <= QD_PART_EXPORT; part++)
        qd_worker_begin(w, part); /* so that they no longer count as ahead */
    qd_evaluation e = {.w = w, .arch = &teacher->arch};
    /* An artifact with gates is announced when the job ends, so that nobody gets it unjudged. */
    bool ok = qd_evaluation_read(&e) && (made || make_artifact(&q)) &&
              (qd_has_gates(w->options) || qd_announce_artifact(w, w->err)) &&
              (qd_evaluation_is_empty(&e) || qd_evaluation_run(&e, teacher, q.folder));
    qd_evaluation_free(&e);
    if (q.weights != teacher)
        qd_weights_close(q.weights);
    qd_sequences_free(&q.samples);
    free(q.token_weights);
    json_decref(q.listings);
    free(q.folder);
    free(q.shard_folder);
    qd_weights_close(teacher);
    return ok;
}
