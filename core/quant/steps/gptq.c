/* Rounds a block by GPTQ: gathers Hessians from the samples, and gives them to the solver.
 *
 * Where layers share a pool of experts, each layer's use gets a Hessian of its own, and an expert
 * is solved on their mean, weighted by routing. That is CLHA, cross-layer Hessian aggregation. Adds
 * "linears" to the block's report: see report.h. */
#include "core/base/memory.h"
#include "core/quant/report.h"
#include "core/quant/round.h"
#include "core/quant/step.h"

typedef struct {
    qd_block *block;
    const qd_block *teacher;
    const qd_stream *stream;
    qd_rounding rounding;
    json_t *linears;
    qd_error *err;
} rounder;

static bool start_solver(qd_solver *solver, const rounder *r, qd_problem problem,
                         const qd_hessians *hessians) {
    qd_device *device = r->stream->device;
    QD_AUTOFREE qd_hessians *pooled =
        qd_hessians_pool(device, hessians, problem, r->rounding.aggregation);
    return qd_solver_start(solver, device, problem, pooled, r->rounding.damping) ||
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
    qd_device *device = r->stream->device;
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

static bool solve_run(const rounder *r, qd_problem problem, qd_hessians *hessians,
                      const qd_hessians *held_back) {
    qd_device *device = r->stream->device;
    qd_mark mark = qd_scratch_mark(device);
    QD_AUTOFREE float *strengths = r->teacher ? QD_NEW(float, problem.count) : NULL;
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

static bool solve(const rounder *r, qd_problem problem, const qd_hessians *hessians,
                  const qd_hessians *held_back) {
    int32_t most = qd_solved_together(problem.target->linear->shape);
    int32_t end = problem.first + problem.count;
    qd_turns turns = {0};
    bool ok = true;
    for (qd_problem run = problem; ok && run.first < end; run.first += most) {
        run.count = QD_MIN(most, end - run.first);
        QD_AUTOFREE qd_hessians *seen = qd_hessians_run(hessians, problem, run);
        QD_AUTOFREE qd_hessians *unseen =
            held_back ? qd_hessians_run(held_back, problem, run) : NULL;
        QD_TURN (r->stream->device, &turns, run.count)
            ok = solve_run(r, run, seen, unseen);
    }
    return ok;
}

/* Gathers for several problems in one pass over the samples, then solves them. */
static bool run_stage(const rounder *r, const qd_problem *problems, int32_t count, bool last) {
    const qd_sequences *all = r->stream->samples;
    int32_t held =
        r->rounding.correction == QD_BEST_CORRECTED ? (int32_t)qd_ceil_div(all->count, 8) : 0;
    qd_sequences parts[] = {{all->tokens, all->starts, all->count - held},
                            {all->tokens, all->starts + all->count - held, held}};
    qd_arena arena = {r->stream->device};
    QD_AUTOFREE qd_hessians **hessians = QD_NEW(qd_hessians *, 2 * count);
    for (int64_t part = 0; part < (held ? 2 : 1); part++) {
        for (int32_t i = 0; i < count; i++)
            hessians[part * count + i] = qd_hessians_new(&arena, problems[i], r->teacher);
        qd_stream stream = *r->stream;
        stream.samples = &parts[part];
        stream.one_pass &= last;
        qd_hessians_gather(hessians + part * count, problems, count, &stream, r->block, r->teacher,
                           r->rounding);
    }
    bool ok = true;
    for (int32_t i = 0; i < count; i++) {
        ok = ok && solve(r, problems[i], hessians[i], hessians[count + i]);
        free(hessians[i]);
        free(hessians[count + i]);
    }
    qd_arena_free(&arena);
    return ok;
}

/* Rounds targets that do not see each other's rounding. Where their statistics would take too
 * much of the device's memory, they go in several stages, which changes no result. */
static bool round_together(const rounder *r, qd_target *targets, int32_t count) {
    QD_AUTOFREE qd_problem *problems = QD_NEW(qd_problem, count);
    int64_t budget = r->stream->statistics_bytes, room = budget;
    int32_t waiting = 0;
    for (const qd_target *target = targets; target < targets + count; target++) {
        qd_shape shape = target->linear->shape;
        int32_t uses = target->linear->spec->uses;
        int32_t run = qd_solved_together(shape);
        int64_t bytes = qd_statistics_bytes(target->linear->spec, r->rounding);
        for (int32_t first = 0; first < shape.experts;) {
            if (waiting && room < run * bytes) {
                if (!run_stage(r, problems, waiting, false))
                    return false;
                waiting = 0;
                room = budget;
            }
            int32_t taken =
                (int32_t)QD_MIN(shape.experts - first, QD_MAX(room / bytes / run, 1) * run);
            problems[waiting++] =
                (qd_problem){.target = target, .first = first, .count = taken, .uses = uses};
            room -= taken * bytes;
            first += taken;
        }
    }
    if (!run_stage(r, problems, waiting, true))
        return false;
    for (int32_t i = 0; i < count; i++)
        targets[i].linear->weight = (qd_mat){0};
    return true;
}

static bool run(const qd_block_work *work) {
    qd_targets targets = work->targets;
    rounder r = {.block = targets.block,
                 .teacher = work->stream->teacher_input.rows.data ? work->teacher : NULL,
                 .stream = work->stream,
                 .rounding = work->recipe->rounding,
                 .linears = json_array(),
                 .err = work->err};
    json_object_set_new(work->report, "linears", r.linears);
    for (int32_t i = 0; i < targets.count; i++)
        qd_round_prepare(&targets.block->arena, &targets.items[i]);
    int32_t together = r.rounding.sequential ? 1 : targets.count;
    for (int32_t first = 0; first < targets.count; first += together)
        if (!round_together(&r, targets.items + first, together))
            return false;
    return true;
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

const qd_step qd_gptq_step = {.traits = traits, .run = run, .advice = advice};
