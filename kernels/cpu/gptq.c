/* GPTQ's rounding with a factored Hessian, and rounding onto ggml's blocks with or without one. */
#include "kernels/cpu/blas.h"
#include "kernels/cpu/tile.h"

enum { QD_BLOCK_ROWS = 48 };
#include "kernels/math/blocks.h"

enum { TASK_ROWS = 2 * QD_BLOCK_ROWS, BLOCK = 64, SPAN = 8 * BLOCK };

/* Some rows of one matrix of a stack, with that matrix's factor and order, which may be absent. */
typedef struct {
    int64_t matrix, first, rows;
    qd_mat factor;
    const int32_t *order;
} task;

static int64_t task_count(qd_mat m, int64_t matrices) {
    return matrices * qd_ceil_div(m.rows / matrices, TASK_ROWS);
}

static task task_of(qd_mat m, int64_t matrices, qd_factored factored, int64_t index) {
    int64_t n = m.cols, height = m.rows / matrices;
    int64_t tasks = qd_ceil_div(height, TASK_ROWS), matrix = index / tasks;
    int64_t first = index % tasks * TASK_ROWS;
    return (task){matrix, matrix * height + first, QD_MIN(TASK_ROWS, height - first),
                  qd_mat_rows(factored.factors, matrix * n, n),
                  factored.orders ? factored.orders + matrix * n : NULL};
}

static int64_t column_at(task t, int64_t place) {
    return t.order ? t.order[place] : place;
}

void qd_cpu_solve(qd_mat m, qd_factored factored) {
    int64_t matrices = factored.factors.rows / m.cols;
#pragma omp parallel for schedule(dynamic)
    for (int64_t index = 0; index < task_count(m, matrices); index++) {
        task t = task_of(m, matrices, factored, index);
        int n = (int)m.cols, rows = (int)t.rows, stride = (int)t.factor.stride, unused;
        float *ordered = qd_cpu_scratch(t.rows * n);
        for (int64_t r = 0; r < rows; r++)
            for (int64_t j = 0; j < n; j++)
                ordered[r * n + j] = qd_row(m, t.first + r)[column_at(t, j)];
        spotrs_("L", &n, &rows, t.factor.data, &stride, ordered, &n, &unused, 1);
        for (int64_t r = 0; r < rows; r++)
            for (int64_t j = 0; j < n; j++)
                qd_row(m, t.first + r)[column_at(t, j)] = ordered[r * n + j];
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

static void store_codes(qd_mat codes, qd_mat columns, qd_grid grid) {
    float strip[TASK_ROWS][BLOCK];
    bool blocks = qd_grid_has_blocks(grid);
    for (int64_t first = 0; first < codes.cols; first += BLOCK) {
        qd_mat part = qd_mat_block(columns, first, 0, BLOCK, codes.rows);
        qd_cpu_transpose_block((qd_mat){strip, QD_F32, part.cols, part.rows, BLOCK}, part);
        for (int64_t r = 0; r < codes.rows; r++) {
            uint8_t *restrict to = qd_mat_at(codes, r, first);
            for (int64_t j = 0; j < part.rows; j++)
                to[j] = (uint8_t)(blocks ? qd_block_code_bits(grid.levels, strip[r][j])
                                         : qd_code_bits(grid.levels, strip[r][j]));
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
    const float *importance; /* these two are for a grid that has blocks */
    bool searches;
} rounding;

/* The places from `end` down to `start`, given the pull of all later ones. */
static void round_places(const rounding *r, float *errors, float *pulls, int64_t start,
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

/* The group whose places begin at `start`. Its pulls and errors are absent without a factor. */
static void round_group(const rounding *r, float *errors, const float *pulls, int64_t start) {
    int size = r->grid.group;
    int64_t group = column_at(r->t, start) / size;
    float importance[QD_BLOCK], shares[QD_BLOCK][QD_BLOCK];
    qd_group_metric metric = {importance, pulls ? shares : NULL};
    for (int j = 0; j < size; j++)
        if (pulls)
            qd_metric_set_row(&metric, j, qd_row(r->t.factor, start + j) + start, size);
        else
            metric.importance[j] = r->importance ? r->importance[start + j] : 1;
    for (int64_t row = 0; row < r->t.rows; row += QD_BLOCK_ROWS) {
        qd_lanes weights[QD_BLOCK], targets[QD_BLOCK];
        qd_group_trial best;
        float *scales = qd_row(r->scales, group) + row, *zeros = qd_row(r->zeros, group) + row;
        for (int64_t j = 0; j < size; j++) {
            memcpy(weights[j], qd_row(r->weights, column_at(r->t, start + j)) + row,
                   sizeof(qd_lanes));
            memcpy(targets[j], pulls ? pulls + j * TASK_ROWS + row : weights[j], sizeof(qd_lanes));
        }
        if (pulls)
            qd_group_targets(targets, weights, &metric, size);
        memcpy(best.scale, scales, sizeof best.scale);
        memcpy(best.zero, zeros, sizeof best.zero);
        qd_round_group(&best, r->grid, &metric, targets, r->searches);
        memcpy(scales, best.scale, sizeof best.scale);
        memcpy(zeros, best.zero, sizeof best.zero);
        for (int64_t j = 0; j < size; j++) {
            memcpy(qd_row(r->weights, column_at(r->t, start + j)) + row, best.codes[j],
                   sizeof(qd_lanes));
            if (errors)
                QD_EACH_LANE (i)
                    errors[j * TASK_ROWS + row + i] =
                        weights[j][i] - best.scale[i] * (best.codes[j][i] - best.zero[i]);
        }
    }
}

/* As round_places, for a grid that has blocks. */
static void round_groups(const rounding *r, float *errors, float *pulls, int64_t start,
                         int64_t end) {
    int64_t size = r->grid.group;
    memset(errors, 0, (size_t)(end - start) * sizeof(float[TASK_ROWS])); /* for absent rows */
    for (int64_t first = end - size, done = end; first >= start; done = first, first -= size) {
        for (int64_t j = first; j < done; j++)
            add_rows(pulls + (j - start) * TASK_ROWS, qd_row(r->t.factor, j) + done,
                     errors + (done - start) * TASK_ROWS, end - done);
        round_group(r, errors + (first - start) * TASK_ROWS, pulls + (first - start) * TASK_ROWS,
                    first);
    }
}

/* Errors are kept in spans, from the last place down, as the right sides of the products that give
 * a block its pull. The open span's is made again as it grows. */
static void round_with_feedback(const rounding *r, float *space) {
    int64_t n = r->weights.rows, side = qd_tile_floats(SPAN, TASK_ROWS);
    float *pulls = qd_take(&space, (int64_t)BLOCK * TASK_ROWS), *shares = qd_take(&space, side);
    qd_tile *errors = (qd_tile *)(void *)qd_take(&space, 16 * qd_ceil_div(n, SPAN));
    for (int64_t end = n; end > 0; end -= BLOCK) {
        int64_t start = QD_MAX(end - BLOCK, 0), open = (n - end) / SPAN;
        memset(pulls, 0, sizeof(float[BLOCK][TASK_ROWS]));
        for (int64_t s = 0; s * SPAN < n - end; s++) {
            qd_mat u = qd_mat_block(r->t.factor, start, n - s * SPAN - errors[s].rows, end - start,
                                    errors[s].rows);
            qd_tile_multiply(pulls, qd_tile_left(shares, u, 0), errors[s], true);
        }
        int64_t filled = n - open * SPAN - start;
        float *span = space + 2 * open * side, *fresh = span + (SPAN - filled) * TASK_ROWS;
        (qd_grid_has_blocks(r->grid) ? round_groups : round_places)(r, fresh, pulls, start, end);
        errors[open] = qd_tile_right(span + side, qd_mat_of(fresh, QD_F32, filled, TASK_ROWS), 0);
    }
}

static void round_task(qd_quantized out, qd_mat weight, rounding r) {
    task t = r.t;
    int64_t n = weight.cols, groups = out.scales.cols, spans = qd_ceil_div(n, SPAN);
    float *space = qd_cpu_scratch((n + 2 * groups + BLOCK) * TASK_ROWS +
                                  (2 * spans + 1) * qd_tile_floats(SPAN, TASK_ROWS) + 16 * spans);
    bool blocks = qd_grid_has_blocks(r.grid);
    for (int64_t row = t.first; r.grid.scale_bits && row < t.first + t.rows; row++)
        for (int64_t first = 0; first < n; first += QD_SUPER_BLOCK)
            qd_set_units(qd_row(out.scales, row), out.zeros.data ? qd_row(out.zeros, row) : NULL,
                         r.grid, qd_row(weight, row), QD_F32, first);
    r.weights = columns_of(&space, weight, t, 0);
    r.scales = columns_of(&space, out.scales, t, 1);
    r.zeros = columns_of(&space, qd_mat_cols(out.zeros, 0, groups), t,
                         blocks ? 1 : qd_grid_middle(r.grid));
    if (t.factor.data)
        round_with_feedback(&r, space);
    for (int64_t first = 0; !t.factor.data && first < n; first += r.grid.group)
        round_group(&r, NULL, NULL, first);
    store_codes(qd_mat_rows(out.codes, t.first, t.rows), r.weights, r.grid);
    if (blocks)
        qd_cpu_transpose_block(qd_mat_rows(out.scales, t.first, t.rows), r.scales);
    if (blocks && out.zeros.data)
        qd_cpu_transpose_block(qd_mat_rows(out.zeros, t.first, t.rows), r.zeros);
}

void qd_cpu_round_blocks(qd_quantized out, qd_mat weight, qd_grid grid, qd_block_rounding how) {
    int64_t matrices = qd_block_rounding_count(how);
#pragma omp parallel for schedule(dynamic)
    for (int64_t index = 0; index < task_count(weight, matrices); index++) {
        task t = task_of(weight, matrices, how.factored, index);
        round_task(out, weight,
                   (rounding){.t = t,
                              .grid = grid,
                              .importance = qd_mat_rows(how.importance, t.matrix, 1).data,
                              .searches = how.searches});
    }
}

void qd_cpu_round_columns(qd_quantized out, qd_mat weight, qd_grid grid, qd_factored factored) {
    qd_cpu_round_blocks(out, weight, grid, (qd_block_rounding){.factored = factored});
}
