#include "core/quant/hessian.h"

#include "core/base/memory.h"

static qd_mat zeros(qd_arena *arena, int64_t rows, int64_t cols) {
    qd_mat m = qd_arena_mat(arena, QD_F32, rows, cols);
    arena->device->ops->zero(m);
    return m;
}

static void start(qd_hessians *m, qd_arena *arena, qd_problem problem, bool corrected) {
    qd_mat weight = qd_problem_rows(problem, problem.target->linear->weight);
    m->hessian = zeros(arena, problem.count * weight.cols, weight.cols);
    m->cross = corrected ? zeros(arena, weight.rows, weight.cols) : (qd_mat){0};
    m->absmax = qd_arena_floats(arena, weight.cols);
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
        memcpy(views[use].tokens, m->tokens + first, (size_t)run.count * sizeof *m->tokens);
        memcpy(views[use].mass, m->mass + first, (size_t)run.count * sizeof *m->mass);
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

/* W (x - xq)^T, transposed: what the output lacks before any rounding of the weight. */
static qd_mat output_gap(qd_device *device, const qd_linear *linear, const qd_tape *tape,
                         const qd_tape *teacher) {
    int32_t slot = linear->spec->slot;
    qd_mat xq = tape->inputs[slot].quantized.values;
    qd_mat gap = qd_scratch(device, device->work, xq.rows, xq.cols);
    device->ops->quantize((qd_quantized){gap},
                          qd_linear_shift(device, linear, teacher->inputs[slot].raw),
                          (qd_quantizer){linear->input.transform});
    device->ops->add(gap, xq, -1);
    qd_linear bare = {.spec = linear->spec, .shape = linear->shape, .weight = linear->weight};
    qd_mat out =
        qd_scratch(device, device->work, xq.rows, linear->shape.rows / linear->shape.experts);
    qd_linear_forward(device, out, &bare, (qd_linear_input){.quantized = {gap}},
                      qd_tape_offsets(tape, linear), false);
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

static void add_use(qd_hessians *m, qd_device *device, qd_problem problem, const qd_tape *tape,
                    const qd_tape *teacher, qd_mat weights, qd_mat drift, bool by_share) {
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
    qd_mat gap = teacher ? output_gap(device, linear, tape, teacher) : (qd_mat){0};
    if (drift.data)
        device->ops->add(gap, drift, 1 / linear->spec->residual_factor);
    device->ops->column_absmax(m->absmax, input.raw);
    for (int32_t e = 0, expert = problem.first; e < problem.count; e++, expert++) {
        qd_mat own = qd_expert_entries(weighted, offsets, expert);
        if (!own.rows)
            continue;
        qd_multiply(device, qd_problem_part(problem, m->hessian, e), own,
                    qd_expert_entries(x, offsets, expert),
                    QD_TRANSPOSE_A | QD_ACCUMULATE | QD_UPPER);
        if (teacher)
            qd_multiply(device, qd_problem_part(problem, m->cross, e),
                        qd_expert_entries(gap, offsets, expert), own,
                        QD_TRANSPOSE_A | QD_ACCUMULATE);
        m->tokens[e] += own.rows;
        for (int64_t i = 0; i < own.rows; i++)
            m->mass[e] += weights.data ? host_weights[(offsets ? offsets[expert] : 0) + i] : 1;
    }
    qd_scratch_rewind(device, mark);
}

/* The linear whose input is known last. */
static const qd_tensor_spec *last_linear(const qd_problem *problems, int32_t count) {
    const qd_tensor_spec *last = problems->target->linear->spec;
    for (const qd_problem *p = problems; p < problems + count; p++) {
        const qd_tensor_spec *spec = p->target->linear->spec;
        if (spec->last_use > last->last_use ||
            (spec->last_use == last->last_use && spec->slot > last->slot))
            last = spec;
    }
    return last;
}

void qd_hessians_gather(qd_hessians *const *hessians, const qd_problem *problems, int32_t count,
                        const qd_stream *stream, const qd_block *block, const qd_block *teacher,
                        qd_rounding rounding) {
    QD_AUTOFREE qd_tape *tapes = qd_tapes_new(block->spec);
    QD_AUTOFREE qd_tape *exact = qd_tapes_new(block->spec);
    const qd_tensor_spec *last = stream->one_pass ? NULL : last_linear(problems, count);
    for (qd_pass pass = {0}; qd_stream_next(stream, &pass);) {
        qd_mat state = (last ? qd_pass_copy : qd_pass_open)(&pass, stream->input), drift = {0};
        qd_block_forward(block, &pass.batch, state, (qd_run){.tapes = tapes, .until = last});
        if (!last)
            qd_pass_write(&pass, stream->input, state);
        if (teacher && last) {
            qd_mat own = qd_pass_copy(&pass, stream->teacher_input);
            qd_block_forward(teacher, &pass.batch, own,
                             (qd_run){.tapes = exact, .routed_like = tapes, .until = last});
            /* A linear that adds to the state can also make up for how far the state has drifted.
             */
            if (rounding.sequential && last->residual_factor != 0) {
                drift = qd_residual(block->arch, own);
                stream->device->ops->add(drift, qd_residual(block->arch, state), -1);
            }
        }
        for (int32_t i = 0; i < count; i++)
            for (int32_t use = 0; use < problems[i].uses; use++) {
                const qd_linear *linear = problems[i].target->linear;
                add_use(&hessians[i][use], stream->device, problems[i],
                        qd_tape_of(tapes, block, linear, use),
                        teacher ? qd_tape_of(exact, block, linear, use) : NULL,
                        qd_pass_weights(&pass, stream), drift, rounding.by_share);
            }
    }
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

qd_hessians *qd_hessians_pool(qd_device *device, const qd_hessians *hessians, qd_problem problem,
                              qd_aggregation aggregation) {
    qd_hessians *pooled = QD_NEW(qd_hessians, 1);
    start(pooled, &device->scratch, problem, hessians->cross.data);
    for (int32_t use = 0; use < problem.uses; use++)
        for (int32_t e = 0; e < problem.count; e++) {
            double alpha = qd_hessians_alpha(hessians, problem, use, e, aggregation);
            if (alpha > 0)
                add_expert(device, pooled, &hessians[use], problem, e,
                           (float)(alpha / hessians[use].mass[e]));
        }
    return pooled;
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
