/* GPTQ (Frantar et al., arXiv:2210.17323) on one Hessian H = sum x^T x.
 *
 * Columns are rounded one at a time, those with the largest inputs first. Each one's error is made
 * up for by the columns that are still to come, in the proportions that H gives. With H = U^T U
 * that takes one Cholesky factor and no inverse. The correction (GPTAQ, arXiv:2504.02692; Qronos,
 * arXiv:2505.11695) first moves the weights, to make up for the error that the inputs already
 * have. docs/methods.md has the formulas. */
#include "core/quant/solver.h"

#include "core/base/memory.h"
#include "core/quant/round.h"

/* Rounding starts from the last place, so the largest diagonal goes there. */
static int by_diagonal(const void *left, const void *right, void *diagonal) {
    int32_t i = *(const int32_t *)left, j = *(const int32_t *)right;
    float a = ((const float *)diagonal)[i], b = ((const float *)diagonal)[j];
    return a != b ? (a < b ? -1 : 1) : j - i;
}

/* The same for ggml's blocks, whose columns stay together: runs of 32 go by their sums, then their
 * halves, and then those halves' halves. */
static int by_blocks(const void *left, const void *right, void *diagonal) {
    int32_t i = *(const int32_t *)left, j = *(const int32_t *)right;
    for (int32_t size = QD_BLOCK; size >= 8; size /= 2) {
        if (i / size == j / size)
            continue;
        float sums[2] = {0};
        for (int32_t k = 0; k < size; k++) {
            sums[0] += ((const float *)diagonal)[i - i % size + k];
            sums[1] += ((const float *)diagonal)[j - j % size + k];
        }
        return sums[0] != sums[1] ? (sums[0] < sums[1] ? -1 : 1) : j - i;
    }
    return i - j;
}

static bool has_blocks(const qd_target *target) {
    bool any = false;
    for (int32_t part = 0; part < target->linear->spec->part_count; part++)
        any |= qd_grid_has_blocks(target->grids->parts[part].grid);
    return any;
}

/* Raises the damping of each matrix that fails, until none does. A matrix of zeros with a damping
 * of 1 is the identity, under which GPTQ is nearest rounding. */
static void factor(qd_solver *s, qd_hessians *pooled, const float *means) {
    qd_device *device = s->device;
    int32_t count = s->problem.count;
    QD_AUTOFREE float *added = QD_NEW(float, count);
    QD_AUTOFREE int32_t *failures = QD_NEW(int32_t, count);
    int32_t *found = qd_scratch(device, QD_I32, 1, count).data;
    qd_mat dampings = qd_scratch(device, QD_F32, 1, count); /* once, as the estimate counts it */
    for (bool again = true; again;) {
        for (int32_t e = 0; e < count; e++) {
            added[e] = s->dampings[e] > 0 ? s->dampings[e] * means[e] : 1;
            if (s->dampings[e] > 0)
                continue;
            device->ops->zero(qd_problem_part(s->problem, pooled->hessian, e));
            if (pooled->cross.data)
                device->ops->zero(qd_problem_part(s->problem, pooled->cross, e));
        }
        device->ops->upload(dampings, added, QD_F32);
        device->ops->arrange(s->factored.factors, pooled->hessian, s->factored.orders,
                             dampings.data);
        device->ops->cholesky(found, s->factored.factors);
        qd_device_read(device, failures, found, (size_t)count * 4);
        again = false;
        for (int32_t e = 0; e < count; e++)
            if (failures[e] && s->dampings[e] > 0) {
                s->dampings[e] = s->dampings[e] < 0.999F ? fminf(10 * s->dampings[e], 1) : 0;
                again = true;
            }
    }
}

/* As a share of the mean diagonal. A Hessian's noise grows with its columns for each token, and is
 * measured against the median, since a few huge inputs can make the mean a thousand times that. */
static float first_damping(qd_rounding rounding, const qd_hessians *pooled, int32_t expert,
                           const float *diagonal, float mean) {
    if (rounding.shrinkage == 0)
        return rounding.damping;
    int64_t cols = pooled->hessian.cols;
    double tokens = pooled->mass[expert] * pooled->mass[expert] / pooled->square_mass[expert];
    double share = rounding.damping + rounding.shrinkage * (double)cols / tokens;
    return (float)(share * fmax(qd_median(diagonal, cols) / mean, 1e-6));
}

static bool start(qd_solver *s, qd_device *device, qd_problem problem, qd_hessians *pooled,
                  qd_rounding rounding, bool blocks) {
    int64_t n = pooled->hessian.cols;
    *s = (qd_solver){.device = device, .problem = problem, .shift = pooled->cross};
    QD_AUTOFREE float *diagonals = qd_read_diagonals(device, problem, pooled->hessian);
    QD_AUTOFREE int32_t *orders = QD_NEW(int32_t, problem.count * n);
    QD_AUTOFREE float *means = QD_NEW(float, problem.count);
    for (int32_t e = 0; e < problem.count; e++) {
        double sum = 0;
        for (int32_t j = 0; j < n; j++) {
            orders[e * n + j] = j;
            sum += diagonals[e * n + j];
        }
        if (!isfinite(sum))
            return false;
        if (!device->count)
            qsort_r(orders + e * n, (size_t)n, sizeof *orders, blocks ? by_blocks : by_diagonal,
                    diagonals + e * n);
        means[e] = (float)(sum / (double)n);
        s->dampings[e] =
            means[e] > 0 ? first_damping(rounding, pooled, e, diagonals + e * n, means[e]) : 0;
    }
    s->factored =
        (qd_factored){qd_scratch(device, QD_F32, problem.count * n, n),
                      qd_arena_copy(&device->scratch, orders, (size_t)(problem.count * n) * 4)};
    factor(s, pooled, means);
    if (s->shift.data)
        device->ops->solve(s->shift, s->factored);
    return true;
}

bool qd_solver_start(qd_solver *s, qd_device *device, qd_problem problem, qd_hessians *pooled,
                     qd_rounding rounding) {
    return start(s, device, problem, pooled, rounding, has_blocks(problem.target));
}

/* GPTQ's loss is sum_j U_jj^2 (the error at place j)^2, so U_jj^2 is what a column matters. */
static qd_mat importance_of(const qd_solver *s) {
    qd_mat factors = s->factored.factors;
    QD_AUTOFREE float *diagonals = qd_read_diagonals(s->device, s->problem, factors);
    QD_AUTOFREE int32_t *orders = QD_NEW(int32_t, factors.rows);
    QD_AUTOFREE float *importance = QD_NEW(float, factors.rows);
    qd_device_read(s->device, orders, s->factored.orders, (size_t)factors.rows * 4);
    for (int64_t i = 0; i < factors.rows; i++)
        importance[i - i % factors.cols + orders[i]] = diagonals[i] * diagonals[i];
    return qd_mat_of(qd_arena_copy(&s->device->scratch, importance, (size_t)factors.rows * 4),
                     QD_F32, s->problem.count, factors.cols);
}

static void round_band(const qd_solver *s, qd_packed packed, qd_mat weight, bool clip_search) {
    qd_mark mark = qd_scratch_mark(s->device);
    qd_block_rounding how = {.factored = s->factored, .searches = clip_search};
    if (clip_search && !qd_grid_has_blocks(packed.grid))
        how.importance = importance_of(s);
    qd_round_rows(s->device, packed, weight, s->problem.target->quantizer, how);
    qd_scratch_rewind(s->device, mark);
}

void qd_solver_round(const qd_solver *s, const float *strengths, bool clip_search) {
    qd_device *device = s->device;
    qd_problem problem = s->problem;
    const qd_linear *linear = problem.target->linear;
    qd_mark mark = qd_scratch_mark(device);
    qd_mat weight = qd_duplicate(device, linear->weight, QD_F32);
    for (int32_t e = 0; strengths && e < problem.count; e++)
        device->ops->add(qd_problem_part(problem, weight, e), qd_problem_part(problem, s->shift, e),
                         strengths[e]);
    for (const qd_band *band = linear->bands; band < linear->bands + linear->band_count; band++)
        round_band(s, band->packed, qd_mat_rows(weight, band->first, band->packed.words.rows),
                   clip_search);
    qd_scratch_rewind(device, mark);
}

void qd_shared_rounding_factor(qd_shared_rounding *r, qd_mat hessian, double tokens, qd_grid like) {
    QD_AUTOFREE qd_hessians *pooled = QD_NEW(qd_hessians, 1);
    *pooled = (qd_hessians){.hessian = hessian, .mass = {tokens}, .square_mass = {tokens}};
    qd_solver solver;
    if (!r->rounding.gptq || !start(&solver, r->device, (qd_problem){.count = 1, .uses = 1}, pooled,
                                    r->rounding, qd_grid_has_blocks(like)))
        return;
    r->factored = solver.factored;
    r->importance = importance_of(&solver);
}

void qd_shared_round(const qd_shared_rounding *r, qd_packed packed, qd_mat weight) {
    qd_round_rows(r->device, packed, weight, (qd_quantizer){.per_row = true},
                  (qd_block_rounding){r->factored, r->importance, r->rounding.clip_search});
}
