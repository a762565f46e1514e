#include "core/quant/round.h"

#include "core/base/memory.h"
#include "core/quant/findings.h"

/* Puts the inverse transform into the weight. */
static void bake(qd_device *device, qd_target *target) {
    qd_linear *linear = target->linear;
    qd_mark mark = qd_scratch_mark(device);
    if (target->quantizer.transform.left)
        device->ops->quantize((qd_quantized){linear->weight},
                              qd_duplicate(device, linear->weight, device->work),
                              (qd_quantizer){target->quantizer.transform});
    qd_scratch_rewind(device, mark);
    target->quantizer.transform = (qd_transform){0};
}

/* The power of two that puts the largest scale near the top of E4M3's range, with some room for
 * GPTQ's correction. Being exact, it costs no rounding in any loader. */
static float scale_unit(qd_device *device, qd_mat weight, qd_grid grid) {
    qd_mark mark = qd_scratch_mark(device);
    float *columns = qd_arena_floats(&device->scratch, weight.cols), most = 0x1p-60F;
    device->ops->column_absmax(columns, weight);
    QD_AUTOFREE float *host = QD_NEW(float, weight.cols);
    qd_device_read(device, host, columns, (size_t)weight.cols * 4);
    qd_scratch_rewind(device, mark);
    for (int64_t j = 0; j < weight.cols; j++)
        most = fmaxf(most, host[j]);
    return qd_power_below(most / qd_grid_top(grid) / 128);
}

static void prepare(qd_arena *arena, qd_target *target) {
    qd_grid *grid = &target->quantizer.grid;
    bake(arena->device, target);
    if (grid->scaling == QD_E4M3_SCALE)
        grid->unit = scale_unit(arena->device, target->linear->weight, *grid);
    target->linear->packed = qd_packed_new(arena, target->linear->shape, *grid);
}

void qd_round_nearest(qd_arena *arena, qd_target *target, bool clip_search) {
    qd_device *device = arena->device;
    qd_linear *linear = target->linear;
    prepare(arena, target);
    qd_packed packed = linear->packed;
    qd_mark mark = qd_scratch_mark(device);
    qd_quantized out = {{0},
                        qd_scratch(device, QD_U8, linear->shape.rows, linear->shape.cols),
                        packed.scales,
                        packed.zeros};
    qd_fit_cells(device, out, linear->weight, target->quantizer, clip_search, (qd_mat){0});
    /* Otherwise the codes that came with the cells stand, since learned clips also clamp. */
    if (clip_search || packed.grid.nested_bits)
        device->ops->encode(out, linear->weight, packed.grid);
    device->ops->pack(packed.words, out.codes, packed.grid.bits);
    qd_scratch_rewind(device, mark);
    linear->weight = (qd_mat){0};
}

typedef struct {
    qd_block *block;
    const qd_block *teacher;
    const qd_stream *stream;
    qd_rounding rounding;
    json_t *linears;
    qd_error *err;
} rounder;

static bool start_solver(qd_solver *solver, const rounder *r, qd_problem problem,
                         const qd_moments *moments) {
    qd_device *device = r->stream->device;
    QD_AUTOFREE qd_moments *pooled =
        qd_moments_pool(device, moments, problem, r->rounding.aggregation);
    return qd_solver_start(solver, device, problem, pooled, r->rounding.damping) ||
           qd_fail(
               r->err, QD_INVALID,
               "The input of %s overflows on the calibration samples. Check that the checkpoint "
               "itself runs. The layers before it are kept.",
               qd_first_module(r->block->arch, problem.target->linear->shape).text);
}

/* The correction overfits when tokens are few, so each expert takes the strength that does best on
 * samples that its Hessian has not seen. */
static bool choose_strengths(float *strengths, const rounder *r, qd_problem problem,
                             const qd_moments *seen, const qd_moments *unseen) {
    qd_device *device = r->stream->device;
    qd_solver solver;
    if (!start_solver(&solver, r, problem, seen))
        return false;
    QD_AUTOFREE qd_moments *judge =
        qd_moments_pool(device, unseen, problem, r->rounding.aggregation);
    QD_AUTOFREE float *trial = QD_NEW(float, problem.count);
    QD_AUTOFREE double *errors = QD_NEW(double, problem.count);
    QD_AUTOFREE double *least = QD_NEW(double, problem.count);
    for (int halves = 0; halves <= 2; halves++) {
        for (int32_t e = 0; e < problem.count; e++)
            trial[e] = (float)halves / 2;
        qd_solver_round(&solver, trial, r->rounding.clip_search);
        qd_mark mark = qd_scratch_mark(device);
        qd_mat change = qd_rounding_change(device, problem);
        qd_moments_errors(errors, device, problem, change, judge, 1);
        qd_moments_add_cross(errors, device, problem, change, judge);
        qd_scratch_rewind(device, mark);
        for (int32_t e = 0; e < problem.count; e++)
            if (!halves || errors[e] < least[e]) {
                least[e] = errors[e];
                strengths[e] = trial[e];
            }
    }
    return true;
}

static bool solve_run(const rounder *r, qd_problem problem, qd_moments *moments,
                      const qd_moments *held_back) {
    qd_device *device = r->stream->device;
    qd_mark mark = qd_scratch_mark(device);
    QD_AUTOFREE float *strengths = r->teacher ? QD_NEW(float, problem.count) : NULL;
    for (int32_t e = 0; strengths && e < problem.count; e++)
        strengths[e] = (float)r->rounding.correction / 2;
    if (strengths && held_back) {
        if (!choose_strengths(strengths, r, problem, moments, held_back))
            return false;
        qd_scratch_rewind(device, mark);
        qd_moments_merge(device, moments, held_back, problem);
    }
    qd_solver solver;
    if (!start_solver(&solver, r, problem, moments))
        return false;
    qd_solver_round(&solver, strengths, r->rounding.clip_search);
    qd_scratch_rewind(device, mark);
    qd_findings_add(r->linears, &solver, moments, strengths, r->block->arch,
                    r->rounding.aggregation);
    qd_scratch_rewind(device, mark);
    return true;
}

static bool solve(const rounder *r, qd_problem problem, const qd_moments *moments,
                  const qd_moments *held_back) {
    int32_t most = qd_solved_together(problem.target->linear->shape);
    int32_t end = problem.first + problem.count;
    for (qd_problem run = problem; run.first < end; run.first += most) {
        run.count = QD_MIN(most, end - run.first);
        QD_AUTOFREE qd_moments *seen = qd_moments_run(moments, problem, run);
        QD_AUTOFREE qd_moments *unseen = held_back ? qd_moments_run(held_back, problem, run) : NULL;
        if (!solve_run(r, run, seen, unseen))
            return false;
    }
    return true;
}

/* Gathers for several problems in one pass over the samples, then solves them. */
static bool run_stage(const rounder *r, const qd_problem *problems, int32_t count, bool last) {
    const qd_sequences *all = r->stream->samples;
    int32_t held =
        r->rounding.correction == QD_BEST_CORRECTED ? (int32_t)qd_ceil_div(all->count, 8) : 0;
    qd_sequences parts[] = {{all->tokens, all->starts, all->count - held},
                            {all->tokens, all->starts + all->count - held, held}};
    qd_arena arena = {r->stream->device};
    QD_AUTOFREE qd_moments **moments = QD_NEW(qd_moments *, 2 * count);
    for (int64_t part = 0; part < (held ? 2 : 1); part++) {
        for (int32_t i = 0; i < count; i++)
            moments[part * count + i] = qd_moments_new(&arena, r->block, problems[i], r->teacher);
        qd_stream stream = *r->stream;
        stream.samples = &parts[part];
        stream.one_pass &= last;
        qd_moments_gather(moments + part * count, problems, count, &stream, r->block, r->teacher,
                          r->rounding);
    }
    bool ok = true;
    for (int32_t i = 0; i < count; i++) {
        ok = ok && solve(r, problems[i], moments[i], moments[count + i]);
        free(moments[i]);
        free(moments[count + i]);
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
        int32_t uses = qd_site_is_routed(shape.site) ? r->block->layer_count : 1;
        int32_t run = qd_solved_together(shape);
        int64_t bytes = qd_statistics_bytes(shape, uses, r->rounding);
        for (int32_t first = 0; first < shape.experts;) {
            if (waiting && room < run * bytes) {
                if (!run_stage(r, problems, waiting, false))
                    return false;
                waiting = 0;
                room = budget;
            }
            int32_t taken =
                (int32_t)QD_MIN(shape.experts - first, QD_MAX(room / bytes / run, 1) * run);
            problems[waiting++] = (qd_problem){target, first, taken, uses};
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

bool qd_round_gptq(qd_targets targets, const qd_block *teacher, const qd_stream *stream,
                   qd_rounding rounding, json_t *report, qd_error *err) {
    rounder r = {targets.block, teacher, stream, rounding, json_array(), err};
    json_object_set_new(report, "linears", r.linears);
    for (int32_t i = 0; i < targets.count; i++)
        prepare(&targets.block->arena, &targets.items[i]);
    int32_t together = rounding.sequential ? 1 : targets.count;
    for (int32_t first = 0; first < targets.count; first += together)
        if (!round_together(&r, targets.items + first, together))
            return false;
    return true;
}
