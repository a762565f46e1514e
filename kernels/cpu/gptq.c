/* GPTQ's rounding with a factored Hessian, and the clip search. */
#include "kernels/cpu/blas.h"
#include "kernels/cpu/tile.h"
#include "kernels/math/search.h"

enum { TASK_ROWS = 96, BLOCK = 64, SPAN = 8 * BLOCK };

/* Some rows of one matrix of a stack, with that matrix's factor and order. */
typedef struct {
    int64_t first, rows;
    qd_mat factor;
    const int32_t *order;
} task;

static int64_t task_count(qd_mat m, qd_factored factored) {
    int64_t matrices = factored.factors.rows / m.cols;
    return matrices * qd_ceil_div(m.rows / matrices, TASK_ROWS);
}

static task task_of(qd_mat m, qd_factored factored, int64_t index) {
    int64_t n = m.cols, height = m.rows / (factored.factors.rows / n);
    int64_t tasks = qd_ceil_div(height, TASK_ROWS), matrix = index / tasks;
    int64_t first = index % tasks * TASK_ROWS;
    return (task){matrix * height + first, QD_MIN(TASK_ROWS, height - first),
                  qd_mat_rows(factored.factors, matrix * n, n), factored.orders + matrix * n};
}

void qd_cpu_solve(qd_mat m, qd_factored factored) {
#pragma omp parallel for schedule(dynamic)
    for (int64_t index = 0; index < task_count(m, factored); index++) {
        task t = task_of(m, factored, index);
        int n = (int)m.cols, rows = (int)t.rows, stride = (int)t.factor.stride, unused;
        float *ordered = qd_cpu_scratch(t.rows * n);
        for (int64_t r = 0; r < rows; r++)
            for (int64_t j = 0; j < n; j++)
                ordered[r * n + j] = qd_row(m, t.first + r)[t.order[j]];
        spotrs_("L", &n, &rows, t.factor.data, &stride, ordered, &n, &unused, 1);
        for (int64_t r = 0; r < rows; r++)
            for (int64_t j = 0; j < n; j++)
                qd_row(m, t.first + r)[t.order[j]] = ordered[r * n + j];
    }
}

/* Copies a task's rows of m into columns x TASK_ROWS, so that vectors run across rows. */
static qd_mat columns_of(float **space, qd_mat m, task t, float absent) {
    qd_mat columns = {qd_take(space, m.cols * TASK_ROWS), QD_F32, m.cols, t.rows, TASK_ROWS};
    for (int64_t i = 0; (!m.data || t.rows < TASK_ROWS) && i < m.cols * TASK_ROWS; i++)
        qd_row(columns, 0)[i] = absent;
    if (m.data)
        qd_cpu_transpose_block(columns, qd_mat_rows(m, t.first, t.rows));
    return columns;
}

static void store_codes(qd_mat codes, qd_mat columns, qd_levels levels) {
    float strip[TASK_ROWS][BLOCK];
    for (int64_t first = 0; first < codes.cols; first += BLOCK) {
        qd_mat part = qd_mat_block(columns, first, 0, BLOCK, codes.rows);
        qd_cpu_transpose_block((qd_mat){strip, QD_F32, part.cols, part.rows, BLOCK}, part);
        for (int64_t r = 0; r < codes.rows; r++) {
            uint8_t *restrict to = qd_mat_at(codes, r, first);
            for (int64_t j = 0; j < part.rows; j++)
                to[j] = (uint8_t)qd_code_bits(levels, strip[r][j]);
        }
    }
}

/* pull += sum of shares[k] errors[k] */
static void add_rows(float *pull, const float *shares, const float *errors, int64_t count) {
    enum { VECTORS = 6 };
    for (int64_t r = 0; r < TASK_ROWS; r += (int64_t)VECTORS * QD_LANES) {
        qd_vec sums[VECTORS] = {0};
        for (int64_t k = 0; k < count; k++)
            for (int64_t v = 0; v < VECTORS; v++)
                sums[v] += shares[k] * QD_VEC(errors + k * TASK_ROWS + r + v * QD_LANES);
        for (int64_t v = 0; v < VECTORS; v++)
            QD_VEC(pull + r + v * QD_LANES) += sums[v];
    }
}

/* One task at work. Each matrix has a row of TASK_ROWS for each column or group of the weight. */
typedef struct {
    task t;
    qd_grid grid;
    qd_mat weights; /* each gives way to its code */
    qd_mat scales, zeros;
} rounding;

/* The places from `end` down to `start`, given the pull of all later ones. */
static void round_block(const rounding *r, float *errors, float *pulls, int64_t start,
                        int64_t end) {
    int64_t size = r->weights.rows / r->scales.rows;
    qd_grid grid = r->grid;
    for (int64_t j = end - 1; j >= start; j--) {
        int32_t column = r->t.order[j];
        const float *u = qd_row(r->t.factor, j) + j, own = u[0];
        const float *scales = qd_row(r->scales, column / size),
                    *zeros = qd_row(r->zeros, column / size);
        float *restrict w = qd_row(r->weights, column), *restrict error =
                                                            errors + (j - start) * TASK_ROWS;
        float *pull = pulls + (j - start) * TASK_ROWS;
        qd_prefetch(qd_row(r->weights, r->t.order[QD_MAX(j - 2, 0)]), TASK_ROWS);
        add_rows(pull, u + 1, error + TASK_ROWS, end - 1 - j);
        for (int64_t i = 0; i < TASK_ROWS; i++) {
            qd_qparams qparams = {scales[i], zeros[i]};
            float code = qd_qparams_code(qparams, grid, w[i] + pull[i] / own);
            error[i] = w[i] - qd_qparams_value(qparams, code);
            w[i] = code;
        }
    }
}

/* Errors are kept in spans, from the last place down, as the right sides of the products that give
 * a block its pull. The open span's is made again as it grows. */
static void round_task(qd_quantized out, qd_mat weight, qd_grid grid, task t) {
    int64_t n = weight.cols, groups = out.scales.cols, spans = qd_ceil_div(n, SPAN);
    int64_t side = qd_tile_floats(SPAN, TASK_ROWS);
    float *space =
        qd_cpu_scratch((n + 2 * groups + BLOCK) * TASK_ROWS + (2 * spans + 1) * side + 16 * spans);
    rounding r = {t, grid};
    r.weights = columns_of(&space, weight, t, 0);
    r.scales = columns_of(&space, out.scales, t, 1);
    r.zeros = columns_of(&space, qd_mat_cols(out.zeros, 0, groups), t, qd_grid_middle(grid));
    float *pulls = qd_take(&space, (int64_t)BLOCK * TASK_ROWS), *shares = qd_take(&space, side);
    qd_tile *errors = (qd_tile *)(void *)qd_take(&space, 16 * spans);
    for (int64_t end = n; end > 0; end -= BLOCK) {
        int64_t start = QD_MAX(end - BLOCK, 0), open = (n - end) / SPAN;
        memset(pulls, 0, sizeof(float[BLOCK][TASK_ROWS]));
        for (int64_t s = 0; s * SPAN < n - end; s++) {
            qd_mat u = qd_mat_block(t.factor, start, n - s * SPAN - errors[s].rows, end - start,
                                    errors[s].rows);
            qd_tile_multiply(pulls, qd_tile_left(shares, u, 0), errors[s], true);
        }
        int64_t filled = n - open * SPAN - start;
        float *span = space + 2 * open * side, *fresh = span + (SPAN - filled) * TASK_ROWS;
        round_block(&r, fresh, pulls, start, end);
        errors[open] = qd_tile_right(span + side, qd_mat_of(fresh, QD_F32, filled, TASK_ROWS), 0);
    }
    store_codes(qd_mat_rows(out.codes, t.first, t.rows), r.weights, grid.levels);
}

void qd_cpu_round_columns(qd_quantized out, qd_mat weight, qd_grid grid, qd_factored factored) {
#pragma omp parallel for schedule(dynamic)
    for (int64_t index = 0; index < task_count(weight, factored); index++)
        round_task(out, weight, grid, task_of(weight, factored, index));
}

static float cell_error(qd_qparams qparams, qd_grid grid, const float *x, const float *importance,
                        float *restrict squares, int64_t count) {
    for (int64_t j = 0; j < count; j++) {
        float error = x[j] - qd_qparams_value(qparams, qd_qparams_code(qparams, grid, x[j]));
        squares[j] = error * error;
    }
    return importance ? qd_dot(squares, importance, count) : qd_sum(squares, count);
}

void qd_cpu_search(qd_quantized out, qd_mat weight, qd_grid grid, qd_mat importance) {
    int64_t size = qd_grid_group(grid, weight.cols);
    QD_PARALLEL_ROWS(weight)
    for (int64_t row = 0; row < weight.rows; row++)
        for (int64_t first = 0; first < weight.cols; first += size) {
            const float *x = qd_row(weight, row) + first;
            const float *shares =
                importance.data ? qd_row(importance, row * importance.rows / weight.rows) + first
                                : NULL;
            float *squares = qd_cpu_scratch(size);
            qd_search s = qd_search_start(grid, qd_range_of(x, size));
            while (qd_search_next(&s))
                qd_search_report(&s, cell_error(s.trial, grid, x, shares, squares, size));
            qd_row(out.scales, row)[first / size] = s.best.scale;
            if (out.zeros.data)
                qd_row(out.zeros, row)[first / size] = s.best.zero;
        }
}
