/* Transform, clip and round, fused over tiles of rows that stay in the cache.
 *
 * A tile holds its rows' a x c matrices interleaved, as [a][rows][c] with c padded to whole
 * vectors. Seen as (a rows) x c, one product applies R to every row; seen as a x (rows c), one
 * product applies L. */
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/vector.h"

enum { TILE_FLOATS = 2048, MOST_PARTS = 64 };

typedef struct {
    qd_transform transform;
    int64_t cols, a, c, padded_c;
    int64_t rows;                      /* in a full tile */
    const float *right, *right_turned; /* R and R^T, c x padded_c */
} tiling;

typedef struct {
    float *x, *y, *t; /* tiles: the scaled input X, X R and L^T X R */
    float *row, *other_row;
} buffers;

static tiling plan_tiles(qd_transform transform, int64_t cols) {
    tiling plan = {transform, cols, .rows = QD_MAX(TILE_FLOATS / cols, 1)};
    if (transform.left) {
        plan.a = transform.a;
        plan.c = transform.c;
        plan.padded_c = qd_pad(transform.c);
    }
    return plan;
}

/* Pads R and R^T into `space`, of 2 c padded_c floats. */
static void pad_right(tiling *plan, float *space) {
    int64_t c = plan->c, padded = plan->padded_c;
    float *right = space, *turned = space + c * padded;
    for (int64_t i = 0; i < c; i++)
        for (int64_t j = 0; j < padded; j++) {
            right[i * padded + j] = j < c ? plan->transform.right[i * c + j] : 0;
            turned[i * padded + j] = j < c ? plan->transform.right[j * c + i] : 0;
        }
    plan->right = right;
    plan->right_turned = turned;
}

static buffers take_buffers(const tiling *plan) {
    int64_t tile = plan->a * plan->rows * plan->padded_c, row = qd_pad(plan->cols) + QD_LANES;
    float *space = qd_cpu_scratch(3 * tile + 2 * row);
    buffers b = {space, space + tile, space + 2 * tile, space + 3 * tile, space + 3 * tile + row};
    memset(b.row, 0, (size_t)row * 2 * 4);
    return b;
}

/* Both copy whole vectors. A run's padding so gets the start of the next run, which every product
 * either skips or multiplies by 0; and `row` needs one vector of slack. */
static void row_to_tile(float *tile, const tiling *plan, int64_t rows, int64_t r,
                        const float *row) {
    for (int64_t i = 0; i < plan->a; i++)
        for (int64_t j = 0; j < plan->padded_c; j += QD_LANES)
            QD_VEC(tile + (i * rows + r) * plan->padded_c + j) = QD_VEC(row + i * plan->c + j);
}

static void tile_to_row(float *row, const tiling *plan, int64_t rows, int64_t r,
                        const float *tile) {
    for (int64_t i = 0; i < plan->a; i++)
        for (int64_t j = 0; j < plan->padded_c; j += QD_LANES)
            QD_VEC(row + i * plan->c + j) = QD_VEC(tile + (i * rows + r) * plan->padded_c + j);
}

static void scale_row(float *restrict out, const float *in, const float *scale, int64_t cols) {
    if (!scale)
        memcpy(out, in, (size_t)cols * 4);
    else
        for (int64_t j = 0; j < cols; j++)
            out[j] = in[j] * scale[j];
}

static void times_right(float *out, const tiling *plan, int64_t rows, const float *tile,
                        const float *right) {
    int64_t c = plan->padded_c;
    qd_cpu_small_product((qd_product){out, c, tile, c, 1, right, c, plan->a * rows, c, plan->c});
}

static void left_times(float *out, const tiling *plan, int64_t rows, const float *tile,
                       bool turned) {
    int64_t a = plan->a, n = rows * plan->padded_c;
    qd_cpu_small_product((qd_product){out, n, plan->transform.left, turned ? 1 : a, turned ? a : 1,
                                      tile, n, a, n, a});
}

static void transform_tile(const buffers *b, const tiling *plan, qd_mat in) {
    if (!plan->a)
        return;
    for (int64_t r = 0; r < in.rows; r++) {
        scale_row(b->row, qd_row(in, r), plan->transform.scale, plan->cols);
        row_to_tile(b->x, plan, in.rows, r, b->row);
    }
    times_right(b->y, plan, in.rows, b->x, plan->right);
    left_times(b->t, plan, in.rows, b->y, true);
}

/* Puts row r of a transformed tile in b->row. */
static void fetch_row(const buffers *b, const tiling *plan, qd_mat in, int64_t r) {
    if (plan->a)
        tile_to_row(b->row, plan, in.rows, r, b->t);
    else
        scale_row(b->row, qd_row(in, r), plan->transform.scale, plan->cols);
}

static qd_group fit_group(const qd_quantizer *quantizer, int64_t row, const float *x,
                          int64_t count) {
    const float *clips = quantizer->clips;
    return qd_group_fit(quantizer->grid, qd_range_of(x, count),
                        clips && quantizer->per_row ? clips + 2 * row : clips, quantizer->per_row);
}

static void round_row(const qd_quantized *out, const qd_quantizer *quantizer, int64_t row,
                      const float *restrict t, int64_t cols) {
    if (!quantizer->grid.bits) {
        memcpy(qd_row(out->values, row), t, (size_t)cols * 4);
        return;
    }
    int64_t size = qd_grid_group(quantizer->grid, cols);
    for (int64_t first = 0, index = 0; first < cols; first += size, index++) {
        qd_group group = fit_group(quantizer, row, t + first, size);
        if (out->values.data) {
            float *values = qd_row(out->values, row);
            for (int64_t j = first; j < first + size; j++)
                values[j] = qd_cell_value(group.cell, qd_group_code(group, t[j]));
        }
        if (out->codes.data) {
            uint8_t *restrict codes = qd_mat_at(out->codes, row, 0);
            for (int64_t j = first; j < first + size; j++)
                codes[j] = (uint8_t)qd_code_bits(group.grid.levels, qd_group_code(group, t[j]));
        }
        if (out->scales.data)
            qd_row(out->scales, row)[index] = group.cell.scale;
        if (out->zeros.data)
            qd_row(out->zeros, row)[index] = group.cell.zero;
    }
}

void qd_cpu_quantize(qd_quantized out, qd_mat in, qd_quantizer quantizer) {
    tiling plan = plan_tiles(quantizer.transform, in.cols);
    pad_right(&plan, qd_cpu_shared_scratch(2 * plan.c * plan.padded_c + 1));
#pragma omp parallel if (in.rows > 2 * plan.rows)
    {
        buffers b = take_buffers(&plan);
#pragma omp for
        for (int64_t first = 0; first < in.rows; first += plan.rows) {
            qd_mat tile = qd_mat_rows(in, first, QD_MIN(plan.rows, in.rows - first));
            transform_tile(&b, &plan, tile);
            for (int64_t r = 0; r < tile.rows; r++) {
                fetch_row(&b, &plan, tile, r);
                round_row(&out, &quantizer, first + r, b.row, in.cols);
            }
        }
    }
}

/* A function of its own, since a struct declared in a simd loop keeps GCC from vectorizing it. */
QD_INLINE float add_gradients(qd_group group, float x, float dy, float *scale, float *off_grid,
                              float *low, float *high) {
    qd_group_grad grad = qd_group_backward(group, x, dy);
    *scale += grad.scale;
    *off_grid += grad.off_grid;
    *low += grad.low;
    *high += grad.high;
    return grad.x;
}

static void round_row_backward(float *restrict dt, float *d_clips, const qd_quantizer *quantizer,
                               int64_t row, const float *t, const float *dy, int64_t cols) {
    if (!quantizer->grid.bits) {
        memcpy(dt, dy, (size_t)cols * 4);
        return;
    }
    int64_t size = qd_grid_group(quantizer->grid, cols);
    for (int64_t first = 0; first < cols; first += size) {
        qd_group group = fit_group(quantizer, row, t + first, size);
        float scale = 0, off_grid = 0, low = 0, high = 0;
#pragma omp simd reduction(+ : scale, off_grid, low, high)
        for (int64_t j = first; j < first + size; j++)
            dt[j] = add_gradients(group, t[j], dy[j], &scale, &off_grid, &low, &high);
        qd_range extremes, clips;
        qd_group_fit_backward(quantizer->grid, group,
                              (qd_group_grad){0, scale, off_grid, low, high}, &extremes, &clips);
        dt[first + qd_find(t + first, size, group.range.low)] += extremes.low;
        dt[first + qd_find(t + first, size, group.range.high)] += extremes.high;
        if (quantizer->clips) {
            d_clips[0] += clips.low;
            d_clips[1] += clips.high;
        }
    }
}

/* One part's sums over its rows. */
typedef struct {
    float *clips, *scale, *left, *right; /* right is c x padded_c */
} partial_sums;

static int64_t sums_size(const tiling *plan) {
    return qd_pad(2 + plan->cols + plan->a * plan->a + plan->c * plan->padded_c) + 16;
}

static partial_sums sums_at(float *space, const tiling *plan) {
    float *left = space + 2 + plan->cols;
    return (partial_sums){space, space + 2, left, left + plan->a * plan->a};
}

typedef struct {
    qd_mat d_in, d_values, in;
    float *d_clips;
    qd_quantizer quantizer;
} backward_call;

static void unscale_row(const backward_call *call, partial_sums sums, int64_t row,
                        const float *d_scaled) {
    const float *x = qd_row(call->in, row), *scale = call->quantizer.transform.scale;
    if (scale)
        for (int64_t j = 0; j < call->in.cols; j++)
            sums.scale[j] += d_scaled[j] * x[j];
    if (call->d_in.data)
        scale_row(qd_row(call->d_in, row), d_scaled, scale, call->in.cols);
}

static void tile_backward(const backward_call *call, const tiling *plan, const buffers *b,
                          partial_sums sums, int64_t first) {
    int64_t rows = QD_MIN(plan->rows, call->in.rows - first), c = plan->padded_c;
    qd_mat tile = qd_mat_rows(call->in, first, rows);
    const qd_quantizer *quantizer = &call->quantizer;
    transform_tile(b, plan, tile);
    for (int64_t r = 0, row = first; r < rows; r++, row++) {
        fetch_row(b, plan, tile, r);
        float *d_clips =
            quantizer->clips && quantizer->per_row ? call->d_clips + 2 * row : sums.clips;
        round_row_backward(b->other_row, d_clips, quantizer, row, b->row,
                           qd_row(call->d_values, row), plan->cols);
        if (plan->a)
            row_to_tile(b->t, plan, rows, r, b->other_row);
        else
            unscale_row(call, sums, row, b->other_row);
    }
    if (!plan->a)
        return;
    /* Each tile in turn gives way to its gradient. */
    qd_cpu_small_gram(sums.left, b->y, b->t, plan->a, rows * c);
    left_times(b->y, plan, rows, b->t, false);
    qd_cpu_small_product(
        (qd_product){sums.right, c, b->x, 1, c, b->y, c, plan->c, c, plan->a * rows, true});
    times_right(b->x, plan, rows, b->y, plan->right_turned);
    for (int64_t r = 0; r < rows; r++) {
        tile_to_row(b->row, plan, rows, r, b->x);
        unscale_row(call, sums, first + r, b->row);
    }
}

static void add(float *restrict total, const float *part, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        total[i] += part[i];
}

void qd_cpu_quantize_backward(qd_mat d_in, qd_transform d_transform, float *d_clips,
                              qd_mat d_values, qd_mat in, qd_quantizer quantizer) {
    backward_call call = {d_in, d_values, in, d_clips, quantizer};
    tiling plan = plan_tiles(quantizer.transform, in.cols);
    int64_t tiles = qd_ceil_div(in.rows, plan.rows), size = sums_size(&plan);
    int64_t parts = QD_MIN(qd_ceil_div(tiles, 2), MOST_PARTS);
    float *space = qd_cpu_shared_scratch(parts * size + 2 * plan.c * plan.padded_c + 1);
    pad_right(&plan, space + parts * size);
#pragma omp parallel for if (parts > 1)
    for (int64_t part = 0; part < parts; part++) {
        buffers b = take_buffers(&plan);
        memset(space + part * size, 0, (size_t)size * 4);
        for (int64_t tile = tiles * part / parts; tile < tiles * (part + 1) / parts; tile++)
            tile_backward(&call, &plan, &b, sums_at(space + part * size, &plan), tile * plan.rows);
    }
    for (int64_t part = 0; part < parts; part++) {
        partial_sums sums = sums_at(space + part * size, &plan);
        if (quantizer.clips && !quantizer.per_row)
            add(d_clips, sums.clips, 2);
        if (quantizer.transform.scale)
            add(d_transform.scale, sums.scale, in.cols);
        add(d_transform.left, sums.left, plan.a * plan.a);
        for (int64_t i = 0; i < plan.c; i++)
            add(d_transform.right + i * plan.c, sums.right + i * plan.padded_c, plan.c);
    }
}
