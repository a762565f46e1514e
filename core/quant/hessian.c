#include "core/quant/hessian.h"

#include <assert.h>

#include "core/base/memory.h"

static qd_mat zeros(qd_arena *arena, int64_t rows, int64_t cols) {
    qd_mat m = qd_arena_mat(arena, QD_F32, rows, cols);
    arena->device->ops->zero(m);
    return m;
}

/* Whether the correction's sums are smaller, and quicker to make, without W. */
static bool crosses_inputs(const qd_tensor_spec *spec) {
    return !spec->ends_sublayer && spec->shape.cols <= spec->shape.rows / spec->shape.experts;
}

static int64_t cross_rows(const qd_tensor_spec *spec) {
    return crosses_inputs(spec) ? spec->shape.cols : spec->shape.rows / spec->shape.experts;
}

int64_t qd_hessians_bytes(const qd_tensor_spec *linear, bool corrected) {
    int64_t cols = linear->shape.cols;
    return 4 * cols * linear->uses * (cols + (corrected ? cross_rows(linear) : 0) + 1);
}

static void start(qd_hessians *m, qd_arena *arena, qd_problem problem, bool corrected) {
    const qd_tensor_spec *spec = problem.target->linear->spec;
    int64_t cols = spec->shape.cols;
    m->hessian = zeros(arena, problem.count * cols, cols);
    m->cross = corrected ? zeros(arena, problem.count * cross_rows(spec), cols) : (qd_mat){0};
    m->absmax = qd_arena_floats(arena, cols);
}

qd_hessians *qd_hessians_new(qd_arena *arena, qd_problem problem, bool corrected) {
    qd_hessians *hessians = QD_NEW(qd_hessians, problem.uses);
    for (int32_t use = 0; use < problem.uses; use++)
        start(&hessians[use], arena, problem, corrected);
    return hessians;
}

qd_hessians *qd_hessians_run(const qd_hessians *hessians, qd_problem whole, qd_problem run) {
    qd_hessians *views = QD_NEW(qd_hessians, whole.uses);
    int32_t first = run.first - whole.first;
    for (int32_t use = 0; use < whole.uses; use++) {
        const qd_hessians *m = &hessians[use];
        qd_mat hessian = qd_problem_part(whole, m->hessian, first);
        qd_mat cross = qd_problem_part(whole, m->cross, first);
        hessian.rows *= run.count;
        cross.rows *= run.count;
        views[use] = (qd_hessians){.hessian = hessian, .cross = cross, .absmax = m->absmax};
        for (int32_t e = 0; e < run.count; e++) {
            views[use].tokens[e] = m->tokens[first + e];
            views[use].mass[e] = m->mass[first + e];
            views[use].square_mass[e] = m->square_mass[first + e];
        }
    }
    return views;
}

static void add_expert(qd_device *device, qd_hessians *into, const qd_hessians *from,
                       qd_problem problem, int32_t e, float factor) {
    device->ops->add(qd_problem_part(problem, into->hessian, e),
                     qd_problem_part(problem, from->hessian, e), factor);
    if (from->cross.data)
        device->ops->add(qd_problem_part(problem, into->cross, e),
                         qd_problem_part(problem, from->cross, e), factor);
    into->tokens[e] += from->tokens[e];
    into->mass[e] += factor * from->mass[e];
    into->square_mass[e] += (double)factor * factor * from->square_mass[e];
}

void qd_hessians_merge(qd_device *device, qd_hessians *into, const qd_hessians *from,
                       qd_problem problem) {
    for (int32_t use = 0; use < problem.uses; use++) {
        for (int32_t e = 0; e < problem.count; e++)
            add_expert(device, &into[use], &from[use], problem, e, 1);
        device->ops->column_absmax(into[use].absmax,
                                   qd_vector(from[use].absmax, from[use].hessian.cols));
    }
}

/* In scratch, with room for `most` rows, so that routing changes no size. */
static qd_mat some_rows(qd_device *device, qd_type type, int64_t most, int64_t rows, int64_t cols) {
    return qd_mat_rows(qd_scratch(device, type, most, cols), 0, rows);
}

/* One expert's x - xq, times W^T unless that is left for later: what the output lacks before any
 * rounding of the weight. `exact` is the teacher's input. */
static qd_mat gap_of(qd_device *device, const qd_target *target, int32_t expert, qd_mat exact,
                     qd_mat xq, int64_t tokens) {
    const qd_linear *linear = target->linear;
    qd_transform transform = linear->input.transform;
    if (target->input_scales)
        transform.scale = target->input_scales + expert * xq.cols;
    qd_mat gap = some_rows(device, device->work, tokens, xq.rows, xq.cols);
    device->ops->quantize((qd_quantized){gap}, qd_linear_shift(device, linear, exact),
                          (qd_quantizer){transform});
    device->ops->add(gap, xq, -1);
    if (crosses_inputs(linear->spec))
        return gap;
    qd_mat weight = qd_linear_group(linear, &device->scratch, expert, 1).weight;
    qd_mat out = some_rows(device, device->work, tokens, xq.rows, weight.rows);
    qd_multiply(device, out, gap, weight, QD_TRANSPOSE_B);
    return out;
}

/* Shortens the rows that are far longer than the median one. A few tokens, such as a sample's
 * first, have states a thousand times the usual size. Their gaps would be all that the correction
 * fits, to the harm of every other token. In scratch. */
static qd_mat without_outliers(qd_device *device, qd_mat gap, int64_t tokens) {
    const float most = 3; /* times the median length */
    float *factors = qd_scratch(device, QD_F32, 1, tokens).data;
    QD_AUTOFREE float *host = QD_NEW(float, gap.rows);
    device->ops->row_dots(factors, gap, gap);
    qd_device_read(device, host, factors, (size_t)gap.rows * 4);
    float limit = most * most * qd_median(host, gap.rows);
    for (int64_t i = 0; i < gap.rows; i++)
        host[i] = host[i] > limit ? sqrtf(limit / host[i]) : 1;
    device->ops->upload(qd_vector(factors, gap.rows), host, QD_F32);
    qd_mat out = some_rows(device, gap.type, tokens, gap.rows, gap.cols);
    device->ops->mix(out, gap, NULL, factors, 1, false);
    return out;
}

static qd_mat entry_weights(qd_device *device, const qd_routing *routing, qd_mat tokens,
                            int64_t count, bool by_share) {
    qd_mat weights = qd_gather(device, tokens, routing->rows, count);
    if (!by_share)
        return weights;
    qd_mat shares = qd_entry_weights(device, routing, count);
    qd_mat squares = qd_scratch(device, QD_F32, count, 1),
           both = qd_scratch(device, QD_F32, count, 1);
    device->ops->row_dots(squares.data, shares, shares);
    if (weights.data)
        device->ops->row_dots(both.data, squares, weights);
    return weights.data ? both : squares;
}

static void add_use(qd_hessians *m, const qd_pass *pass, qd_problem problem, const qd_tape *tape,
                    const qd_tape *teacher, qd_mat weights, qd_mat drift, bool by_share) {
    qd_device *device = pass->batch.device;
    const qd_linear *linear = problem.target->linear;
    const int32_t *offsets = qd_tape_offsets(tape, linear);
    qd_linear_input input = tape->inputs[linear->spec->slot];
    qd_mat x = input.quantized.values, weighted = x;
    qd_mark mark = qd_scratch_mark(device);
    QD_AUTOFREE float *host_weights = QD_NEW(float, x.rows);
    if (offsets)
        weights = entry_weights(device, &tape->routing, weights, x.rows, by_share);
    if (weights.data) {
        weighted = qd_scratch(device, x.type, x.rows, x.cols);
        device->ops->mix(weighted, x, NULL, weights.data, 1, false);
        qd_device_read(device, host_weights, weights.data, (size_t)x.rows * 4);
    }
    device->ops->column_absmax(m->absmax, input.raw);
    qd_mark shared = qd_scratch_mark(device);
    for (int32_t e = 0, expert = problem.first; e < problem.count; e++, expert++) {
        qd_mat own = qd_expert_entries(weighted, offsets, expert);
        if (!own.rows)
            continue;
        qd_mat xq = qd_expert_entries(x, offsets, expert);
        qd_multiply(device, qd_problem_part(problem, m->hessian, e), own, xq,
                    QD_TRANSPOSE_A | QD_ACCUMULATE | QD_UPPER);
        if (teacher) {
            qd_mat exact = teacher->inputs[linear->spec->slot].raw;
            qd_mat gap = gap_of(device, problem.target, expert,
                                qd_expert_entries(exact, offsets, expert), xq, pass->rows);
            if (drift.data)
                device->ops->add(gap, drift, 1 / linear->spec->residual_factor);
            qd_multiply(device, qd_problem_part(problem, m->cross, e),
                        without_outliers(device, gap, pass->rows), own,
                        QD_TRANSPOSE_A | QD_ACCUMULATE);
            qd_scratch_rewind(device, shared);
        }
        m->tokens[e] += own.rows;
        for (int64_t i = 0; i < own.rows; i++) {
            double weight = weights.data ? host_weights[(offsets ? offsets[expert] : 0) + i] : 1;
            m->mass[e] += weight;
            m->square_mass[e] += weight * weight;
        }
    }
    qd_scratch_rewind(device, mark);
}

/* The one whose input is known last. */
static qd_problem last_problem(const qd_problem *problems, int32_t count) {
    const qd_problem *last = problems;
    for (const qd_problem *p = problems; p < problems + count; p++) {
        const qd_tensor_spec *spec = p->target->linear->spec, *other = last->target->linear->spec;
        if (spec->last_use > other->last_use ||
            (spec->last_use == other->last_use && spec->slot > other->slot))
            last = p;
    }
    return *last;
}

static qd_mat drift_of(const qd_pass *pass, const qd_stream *stream, const qd_arch *arch) {
    qd_mat drift = qd_residual(arch, qd_pass_copy(pass, stream->teacher_input));
    qd_mark mark = qd_scratch_mark(stream->device);
    stream->device->ops->add(drift, qd_residual(arch, qd_pass_open(pass, stream->input)), -1);
    qd_scratch_rewind(stream->device, mark);
    return drift;
}

/* A run that has no `until` goes to its end, and leaves the states there. */
static qd_mat take_states(const qd_pass *pass, qd_states states, qd_run run) {
    return (run.until ? qd_pass_copy : qd_pass_open)(pass, states);
}

/* A sublayer at a time, so that only its tapes take memory. */
static void gather_pass(qd_hessians *const *hessians, const qd_problem *problems, int32_t count,
                        qd_gathering g, const qd_pass *pass) {
    const qd_stream *stream = g.stream;
    const qd_block_spec *spec = g.block->spec;
    QD_AUTOFREE qd_tape *tapes = qd_tapes_new(spec);
    QD_AUTOFREE qd_tape *exact = qd_tapes_new(spec);
    const qd_tensor_spec *last = last_problem(problems, count).target->linear->spec;
    qd_run own = {.tapes = tapes, .until = g.moves_input ? NULL : last};
    qd_run taught = {.tapes = exact, .routed_like = tapes, .until = g.moves_teacher ? NULL : last};
    bool drifts = g.teacher && g.drifts && last->residual_factor != 0;
    qd_mat drift = drifts ? drift_of(pass, stream, g.block->arch) : (qd_mat){0};
    qd_mat state = take_states(pass, stream->input, own);
    qd_mat teacher_state =
        g.teacher ? take_states(pass, stream->teacher_input, taught) : (qd_mat){0};
    qd_mark mark = qd_scratch_mark(stream->device);
    int64_t end = g.moves_input ? spec->sublayer_count : last->last_use - spec->sublayers + 1;
    for (int32_t at = stream->passed; at < end; at++) {
        own.first = taught.first = at;
        own.end = taught.end = at + 1;
        qd_block_forward(g.block, &pass->batch, state, own);
        if (g.teacher)
            qd_block_forward(g.teacher, &pass->batch, teacher_state, taught);
        for (int32_t i = 0; i < count; i++)
            for (int32_t use = 0; use < problems[i].uses; use++)
                if (qd_use_of(problems[i].target->linear->spec, use) == &spec->sublayers[at])
                    add_use(&hessians[i][use], pass, problems[i], &tapes[at],
                            g.teacher ? &exact[at] : NULL, qd_pass_weights(pass, stream), drift,
                            g.by_share);
        qd_scratch_rewind(stream->device, mark);
    }
    if (g.moves_input)
        qd_pass_write(pass, stream->input, state);
    if (g.moves_teacher)
        qd_pass_write(pass, stream->teacher_input, teacher_state);
}

/* Runs only some experts of the pool that `spec` is in, or with a `count` of 0 all again. */
static void activate(const qd_block *block, const qd_tensor_spec *spec, int32_t first,
                     int32_t count) {
    for (int32_t i = 0; block && i < block->linear_count; i++) {
        qd_linear *linear = &block->linears[i];
        if (qd_is_routed(linear->spec) && linear->spec->last_use == spec->last_use) {
            linear->active.first = first;
            linear->active.count = count;
        }
    }
}

void qd_hessians_gather(qd_hessians *const *hessians, const qd_problem *problems, int32_t count,
                        qd_gathering g) {
    assert(!g.teacher || g.stream->teacher_passed == g.stream->passed);
    qd_problem last = last_problem(problems, count);
    const qd_tensor_spec *spec = last.target->linear->spec;
    /* A pass that ends within a pool's only use has no need of the other experts. */
    if (g.narrows && !g.moves_input && spec->uses == 1 && last.count < spec->shape.experts) {
        activate(g.block, spec, last.first, last.count);
        activate(g.teacher, spec, last.first, last.count);
    }
    for (qd_pass pass = {0}; qd_stream_next(g.stream, &pass);)
        gather_pass(hessians, problems, count, g, &pass);
    activate(g.block, spec, 0, 0);
    activate(g.teacher, spec, 0, 0);
}

double qd_hessians_alpha(const qd_hessians *hessians, qd_problem problem, int32_t use,
                         int32_t expert, qd_aggregation aggregation) {
    double total = 0, active = 0, own = hessians[use].mass[expert];
    for (int32_t other = 0; other < problem.uses; other++) {
        total += hessians[other].mass[expert];
        active += hessians[other].mass[expert] > 0;
    }
    return own <= 0                       ? 0
           : aggregation == QD_BY_ROUTING ? own / total
           : aggregation == QD_EQUALLY    ? 1 / active
                                          : use == 0;
}

/* Puts in the W that was left out. */
static qd_mat complete_cross(qd_device *device, qd_problem problem, qd_mat sums) {
    qd_mat weight = qd_problem_rows(problem, problem.target->linear->weight);
    qd_mat cross = qd_scratch(device, QD_F32, weight.rows, weight.cols);
    qd_mark mark = qd_scratch_mark(device);
    sums = qd_as_type(device, sums, device->work);
    for (int32_t e = 0; e < problem.count; e++)
        qd_multiply(device, qd_problem_part(problem, cross, e), qd_problem_part(problem, weight, e),
                    qd_problem_part(problem, sums, e), 0);
    qd_scratch_rewind(device, mark);
    return cross;
}

qd_hessians *qd_hessians_pool(qd_device *device, const qd_hessians *hessians, qd_problem problem,
                              qd_aggregation aggregation) {
    qd_hessians *pooled = QD_NEW(qd_hessians, 1);
    start(pooled, &device->scratch, problem, hessians->cross.data);
    for (int32_t use = 0; use < problem.uses; use++) {
        device->ops->column_absmax(pooled->absmax,
                                   qd_vector(hessians[use].absmax, pooled->hessian.cols));
        for (int32_t e = 0; e < problem.count; e++) {
            double alpha = qd_hessians_alpha(hessians, problem, use, e, aggregation);
            if (alpha > 0)
                add_expert(device, pooled, &hessians[use], problem, e,
                           (float)(alpha / hessians[use].mass[e]));
        }
    }
    if (pooled->cross.data && crosses_inputs(problem.target->linear->spec))
        pooled->cross = complete_cross(device, problem, pooled->cross);
    return pooled;
}

float *qd_read_diagonals(qd_device *device, qd_problem problem, qd_mat stacked) {
    float *diagonals = QD_NEW(float, stacked.rows);
    qd_mat column = qd_scratch(device, QD_F32, stacked.rows, 1);
    for (int32_t e = 0; e < problem.count; e++) {
        qd_mat diagonal = qd_mat_cols(qd_problem_part(problem, stacked, e), 0, 1);
        diagonal.stride++;
        device->ops->copy(qd_problem_part(problem, column, e), diagonal);
    }
    device->ops->download(diagonals, QD_F32, column);
    return diagonals;
}

static int by_value(const void *left, const void *right) {
    float a = *(const float *)left, b = *(const float *)right;
    return (a > b) - (a < b);
}

float qd_median(const float *values, int64_t count) {
    QD_AUTOFREE float *sorted = memcpy(QD_NEW(float, count), values, (size_t)count * 4);
    qsort(sorted, (size_t)count, sizeof *sorted, by_value);
    return sorted[count / 2];
}

/* Adds each expert's share of some values on the device, times `factor`. */
static void add_sums(double *sums, qd_device *device, qd_problem problem, qd_mat values,
                     double factor) {
    QD_AUTOFREE float *host = QD_NEW(float, values.cols);
    device->ops->download(host, QD_F32, values);
    for (int64_t i = 0; i < values.cols; i++)
        sums[i * problem.count / values.cols] += factor * host[i];
}

/* tr(D H D^T) is the dot product of H with D^T D, whose one triangle serves every use. */
void qd_hessians_errors(double *errors, qd_device *device, qd_problem problem, qd_mat change,
                        const qd_hessians *hessians, int32_t count) {
    qd_mark mark = qd_scratch_mark(device);
    qd_mat grams = qd_scratch(device, QD_F32, hessians->hessian.rows, change.cols);
    qd_mat dots = qd_scratch(device, QD_F32, 1, grams.rows);
    for (int32_t e = 0; e < problem.count; e++) {
        qd_mat own = qd_problem_part(problem, change, e);
        qd_multiply(device, qd_problem_part(problem, grams, e), own, own,
                    QD_TRANSPOSE_A | QD_UPPER);
    }
    memset(errors, 0, (size_t)count * (size_t)problem.count * sizeof *errors);
    for (int64_t i = 0; i < count; i++) {
        device->ops->triangle_dots(dots.data, grams, hessians[i].hessian);
        add_sums(errors + i * problem.count, device, problem, dots, 1);
    }
    qd_scratch_rewind(device, mark);
}

void qd_hessians_add_cross(double *errors, qd_device *device, qd_problem problem, qd_mat change,
                           const qd_hessians *hessians) {
    qd_mat dots = qd_scratch(device, QD_F32, 1, change.rows);
    device->ops->row_dots(dots.data, hessians->cross, change);
    add_sums(errors, device, problem, dots, 2);
}
