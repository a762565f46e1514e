/* Rounds a block by GPTQ: gathers Hessians from the samples, and gives them to the solver.
 *
 * Where layers share a pool of experts, each layer's use gets a Hessian of its own, and an expert
 * is solved on their mean, weighted by routing. That is CLHA, cross-layer Hessian aggregation. Adds
 * "linears" to the block's report: see report.h. */
#include "core/base/memory.h"
#include "core/quant/report.h"
#include "core/quant/round.h"
#include "core/quant/stages.h"
#include "core/quant/step.h"

typedef struct {
    qd_device *device;
    qd_rounding rounding;
    json_t *linears;
    qd_error *err;
} rounder;

static bool start_solver(qd_solver *solver, const rounder *r, qd_problem problem,
                         const qd_hessians *hessians) {
    qd_device *device = r->device;
    QD_AUTOFREE qd_hessians *pooled =
        qd_hessians_pool(device, hessians, problem, r->rounding.aggregation);
    return qd_solver_start(solver, device, problem, pooled, r->rounding) ||
           qd_fail(
               r->err, QD_INVALID,
               "The input of %s overflows on the calibration samples. Check that the checkpoint "
               "itself runs. The layers before it are kept.",
               qd_first_module(problem.target->linear->spec).text);
}

/* The correction overfits when tokens are few, so each expert takes the strength that does best on
 * samples that its Hessian has not seen. */
static bool choose_strengths(float *strengths, const rounder *r, qd_problem problem,
                             const qd_hessians *seen, const qd_hessians *unseen) {
    qd_device *device = r->device;
    qd_solver solver;
    if (!start_solver(&solver, r, problem, seen))
        return false;
    QD_AUTOFREE qd_hessians *judge =
        qd_hessians_pool(device, unseen, problem, r->rounding.aggregation);
    QD_AUTOFREE float *trial = QD_NEW(float, problem.count);
    QD_AUTOFREE double *errors = QD_NEW(double, problem.count);
    QD_AUTOFREE double *least = QD_NEW(double, problem.count);
    for (int halves = 0; halves <= 2; halves++) {
        for (int32_t e = 0; e < problem.count; e++)
            trial[e] = (float)halves / 2;
        qd_solver_round(&solver, trial, r->rounding.clip_search);
        qd_mark mark = qd_scratch_mark(device);
        qd_mat change = qd_rounding_change(device, problem);
        qd_hessians_errors(errors, device, problem, change, judge, 1);
        qd_hessians_add_cross(errors, device, problem, change, judge);
        qd_scratch_rewind(device, mark);
        for (int32_t e = 0; e < problem.count; e++)
            if (!halves || errors[e] < least[e]) {
                least[e] = errors[e];
                strengths[e] = trial[e];
            }
    }
    return true;
}

static bool solve_group(const rounder *r, qd_problem problem, qd_hessians *hessians,
                        const qd_hessians *held_back) {
    qd_device *device = r->device;
    qd_mark mark = qd_scratch_mark(device);
    QD_AUTOFREE float *strengths = r->rounding.correction ? QD_NEW(float, problem.count) : NULL;
    for (int32_t e = 0; strengths && e < problem.count; e++)
        strengths[e] = r->rounding.correction == QD_HALF_CORRECTED ? 0.5F : 1;
    if (strengths && held_back) {
        if (!choose_strengths(strengths, r, problem, hessians, held_back))
            return false;
        qd_scratch_rewind(device, mark);
        qd_hessians_merge(device, hessians, held_back, problem);
    }
    qd_solver solver;
    if (!start_solver(&solver, r, problem, hessians))
        return false;
    qd_solver_round(&solver, strengths, r->rounding.clip_search);
    qd_scratch_rewind(device, mark);
    qd_report_add(r->linears, &solver, hessians, strengths, r->rounding.aggregation);
    qd_scratch_rewind(device, mark);
    return true;
}

static bool solve(void *context, qd_problem run, qd_hessians *hessians,
                  const qd_hessians *held_back) {
    const rounder *r = context;
    qd_mark mark = qd_scratch_mark(r->device);
    qd_linear group;
    qd_target target = qd_target_group(&group, r->device, run.target, run.first, run.count);
    qd_problem problem = {.target = &target, .count = run.count, .uses = run.uses};
    if (!solve_group(r, problem, hessians, held_back))
        return false;
    qd_linear_save_codes(r->device, run.target->linear, &group);
    qd_scratch_rewind(r->device, mark);
    return true;
}

/* Rounds targets that do not see each other's rounding. */
static bool round_together(const qd_stages *stages, qd_target *targets, int32_t count) {
    if (!qd_stages_run(stages, targets, count))
        return false;
    for (int32_t i = 0; i < count; i++)
        qd_linear_drop_weight(targets[i].linear);
    return true;
}

/* The first sublayer that uses any target from `first` on. */
static int32_t first_unfinished(qd_targets targets, int32_t first) {
    const qd_block_spec *block = targets.block->spec;
    int64_t least = block->sublayer_count;
    for (int32_t i = first; i < targets.count; i++)
        least = QD_MIN(least, targets.items[i].linear->spec->first_use - block->sublayers);
    return (int32_t)least;
}

/* The states move on through each sublayer once it is finished, so no later pass repeats it. */
static bool round_in_turn(const qd_block_work *work, qd_stages stages) {
    qd_stream *stream = work->stream;
    qd_targets targets = work->targets;
    const qd_block *teacher = stages.gathering.teacher;
    for (int32_t i = 0; i < targets.count; i++) {
        int32_t here = first_unfinished(targets, i);
        qd_stream_advance(stream, stream->input, targets.block, &stream->passed, here);
        if (teacher)
            qd_stream_advance(stream, stream->teacher_input, teacher, &stream->teacher_passed,
                              here);
        /* While gathering, the teacher is routed like the quantized model, and is not itself. */
        stages.gathering.moves_teacher = teacher && first_unfinished(targets, i + 1) > here &&
                                         !targets.block->spec->sublayers[here].router;
        bool ok = round_together(&stages, &targets.items[i], 1);
        stream->teacher_passed += stages.gathering.moves_teacher;
        if (!ok)
            return false;
    }
    return true;
}

static bool run(const qd_block_work *work) {
    qd_targets targets = work->targets;
    qd_rounding rounding = work->recipe->rounding;
    rounder r = {.device = work->stream->device,
                 .rounding = rounding,
                 .linears = json_array(),
                 .err = work->err};
    json_object_set_new(work->report, "linears", r.linears);
    for (int32_t i = 0; i < targets.count; i++)
        qd_round_prepare(&targets.block->arena, &targets.items[i]);
    qd_stages stages = {.gathering = {.stream = work->stream,
                                      .block = targets.block,
                                      .teacher = rounding.correction ? work->teacher : NULL,
                                      .by_share = rounding.by_share,
                                      .narrows = true,
                                      .drifts = rounding.sequential,
                                      .moves_input = qd_recipe_takes_one_pass(work->recipe)},
                        .holds_back = rounding.correction == QD_BEST_CORRECTED,
                        .use = solve,
                        .context = &r};
    return rounding.sequential ? round_in_turn(work, stages)
                               : round_together(&stages, targets.items, targets.count);
}

static unsigned traits(const qd_recipe *recipe) {
    qd_rounding rounding = recipe->rounding;
    if (!rounding.gptq)
        return 0;
    return QD_RUNS | QD_NEEDS_TEXT | (rounding.sequential ? QD_CHANGES_STATES : 0) |
           (rounding.correction ? QD_NEEDS_TEACHER_INPUT | QD_CHANGES_STATES : 0);
}

static const char *advice(const qd_block_work *work) {
    if (qd_sequences_longest(work->stream->samples) > qd_pass_rows(work->targets.block->arch))
        return "lower calibration.length";
    return work->recipe->rounding.correction ? "set correction to \"none\""
                                             : "set rounding to \"nearest\"";
}

const qd_step qd_gptq_step = {.traits = traits, .run = run, .in_groups = true, .advice = advice};
