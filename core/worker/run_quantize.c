#include "core/worker/run_quantize.h"

#include "core/base/file.h"
#include "core/base/memory.h"
#include "core/plan/settings.h"
#include "core/worker/calibration_data.h"
#include "core/worker/evaluation.h"
#include "core/worker/export.h"
#include "core/worker/grids.h"
#include "core/worker/models.h"
#include "core/worker/progress.h"
#include "core/worker/quantize_blocks.h"
#include "core/worker/quantizing.h"
#include "core/worker/review.h"
#include "core/worker/run_evaluate.h"
#include "core/worker/takeover.h"

static bool make_artifact(qd_quantizing *q) {
    qd_worker *w = q->w;
    if (!qd_review_source(w, q->source) || !qd_folder_make(q->folder, w->err))
        return false;
    if (!w->team.member)
        qd_take_over(w, &q->weights->arch);
    return qd_quantize_collect_samples(q) && qd_quantize_settle_grids(q) && qd_quantize_blocks(q) &&
           qd_quantize_export(q);
}

bool qd_run_quantize(qd_worker *w) {
    qd_weights *teacher = qd_worker_open_model(w, "checkpoint");
    qd_quantizing q = {.w = w, .source = (qd_checkpoint *)teacher};
    if (!teacher || !qd_quantize_start_grids(&q)) {
        free((void *)q.recipe.assignment);
        qd_weights_close(teacher);
        return false;
    }
    q.folder = qd_worker_path(w, "artifact");
    q.shard_folder = qd_worker_path(w, "work");
    q.listings = qd_artifact_format_of(&w->options)->keeps_shards ? json_object() : NULL;
    qd_weights *view = qd_recipe_view(&q.recipe, teacher, w->device);
    q.weights = view ? view : teacher;
    bool made = qd_artifact_is_made(w);
    static const qd_part_kind making[] = {QD_PART_GENERATE, QD_PART_PROBE, QD_PART_PRICE,
                                          QD_PART_CALIBRATE, QD_PART_EXPORT};
    for (size_t i = 0; made && i < QD_COUNT(making); i++)
        qd_worker_begin(w, making[i]); /* so that they no longer count as ahead */
    qd_evaluation e = {.w = w, .arch = &teacher->arch};
    bool ok = qd_evaluation_read(&e) && (made || make_artifact(&q)) &&
              (qd_evaluation_is_empty(&e) || qd_evaluation_run(&e, teacher, q.folder));
    qd_evaluation_free(&e);
    qd_weights_close(view);
    qd_sequences_free(&q.samples);
    free(q.token_weights);
    free(q.head.sums);
    free((void *)q.recipe.assignment);
    json_decref(q.prices);
    json_decref(q.listings);
    free(q.folder);
    free(q.shard_folder);
    qd_weights_close(teacher);
    return ok;
}
