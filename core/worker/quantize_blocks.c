#include "core/worker/quantize_blocks.h"

#include "core/base/memory.h"
#include "core/eval/experts.h"
#include "core/quant/calibrate.h"
#include "core/worker/diagnostics.h"
#include "core/worker/events.h"
#include "core/worker/keeper.h"
#include "core/worker/review.h"

typedef struct {
    qd_quantizing *job;
    qd_keeper *keeper;
    qd_calibration *calibration;
    int32_t block; /* the current one */
} sweeper;

static void report_block(void *context, int64_t done, int64_t total) {
    const sweeper *s = context;
    qd_keeper_report(s->keeper, s->block, done, total);
}

/* Waits for the last block's writing only now, so that one shard at most is in memory. */
static qd_shard *make_block(sweeper *s, json_t *report, qd_error *err) {
    const qd_quantizing *q = s->job;
    qd_block *made = qd_calibration_quantize(
        s->calibration, s->block, report, (qd_progress){.report = report_block, .context = s}, err);
    qd_shard *shard =
        made && qd_keeper_wait(s->keeper) ? qd_shard_new(q->source, q->weights, made) : NULL;
    qd_block_free(made);
    return shard;
}

bool qd_quantize_advance(const qd_quantizing *q, qd_calibration *calibration, int32_t index,
                         const qd_shard *shard, qd_error *err) {
    if (qd_recipe_has_independent_blocks(&q->recipe))
        return qd_calibration_advance(calibration, index, NULL, err);
    qd_block *stored = shard ? qd_shard_block(shard, index)
                             : qd_shard_load(q->w->device, q->shard_folder, q->source, index, err);
    if (stored)
        stored->arch = &q->weights->arch; /* the view's, which says what order its heads are in */
    bool ok = stored && qd_calibration_advance(calibration, index, stored, err);
    qd_block_free(stored);
    return ok;
}

/* Makes the current block, unless that is done or another device has it, and moves on past it. */
static bool pass_block(sweeper *s, qd_error *err) {
    bool ours = qd_keeper_claim(s->keeper, s->block);
    json_t *report = ours ? json_object() : NULL;
    qd_shard *shard = ours ? make_block(s, report, err) : NULL;
    if ((ours && !shard) || !qd_quantize_advance(s->job, s->calibration, s->block, shard, err) ||
        !qd_keeper_wait(s->keeper)) {
        qd_shard_free(shard);
        json_decref(report);
        return false;
    }
    json_t *passing =
        json_pack("{s:o*}", "largest_activation", qd_calibration_largest(s->calibration));
    qd_keeper_add(
        s->keeper,
        (qd_passed_block){.index = s->block, .shard = shard, .report = report, .passing = passing});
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
static bool sweep(sweeper *s) {
    qd_quantizing *q = s->job;
    qd_worker *w = q->w;
    int32_t count = q->source->weights.arch.block_count;
    QD_AUTOFREE char *work = qd_worker_path(w, "work");
    s->calibration = qd_calibration_new(w->device, q->weights, &q->recipe, &q->samples,
                                        q->token_weights, work, w->err);
    qd_error err = *w->err; /* the worker's own is the keeper's meanwhile */
    bool ok = s->calibration;
    for (s->block = 0; ok && s->block < count; s->block++)
        ok = pass_block(s, &err);
    if (ok && !w->team.member && !q->head.sums)
        q->head = qd_calibration_head(s->calibration);
    qd_calibration_free(s->calibration);
    qd_arena_free(&w->device->scratch);
    if (!ok && qd_keeper_wait(s->keeper))
        *w->err = err;
    return ok && qd_keeper_collect(s->keeper);
}

bool qd_quantize_blocks(qd_quantizing *q) {
    qd_worker *w = q->w;
    const qd_arch *arch = &q->source->weights.arch;
    if (w->team.member && !qd_recipe_has_independent_blocks(&q->recipe))
        return true;
    int32_t parts = q->recipe.transform == QD_LEARNED ? QD_MAX(q->recipe.training.epochs, 1) : 1;
    qd_review_tokens(w, &q->recipe, arch, qd_sequences_rows(&q->samples));
    sweeper s = {.job = q, .keeper = qd_keeper_new(w, arch, q->shard_folder, parts, q->listings)};
    bool ok = sweep(&s);
    while (ok && !w->team.member && !qd_keeper_is_complete(s.keeper)) /* a helper died */
        ok = sweep(&s);
    qd_keeper_free(s.keeper);
    warn_of_fallbacks(w, qd_worker_layers(w, arch));
    return ok;
}
