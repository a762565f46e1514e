/* Transform, clip and round, fused over tiles of rows that stay in the cache.
 *
 * A tile holds its rows' a x c matrices interleaved, as [a][rows][c] with c padded to whole
 * vectors. Seen as (a rows) x c, one product applies R to every row; seen as a x (rows c), one
 * product applies L. */
#include "kernels/cpu/tile.h"

enum { TILE_FLOATS = 384 * QD_LANES, MOST_PARTS = 64 };

typedef struct {
    qd_quantizer quantizer;
    qd_range shrink; /* of the clips, unless each row has its own */
    int64_t cols, a, c, padded_c;
    int64_t rows;                /* in a full tile */
    int form;                    /* of its products' sides */
    qd_tile left, left_turned;   /* L and L^T */
    qd_tile right, right_turned; /* R and R^T */
} tiling;

typedef struct {
    float *x, *y, *t; /* tiles: the scaled input X, X R and L^T X R */
    float *sides[2];  /* for a product's */
    float *row, *other_row;
} buffers;

static tiling plan_tiles(qd_quantizer quantizer, int64_t cols) {
    tiling plan = {quantizer, qd_clips_shrink(quantizer.per_row ? NULL : quantizer.clips), cols,
                   .rows = QD_MAX(TILE_FLOATS / cols, 1)};
    if (quantizer.transform.left) {
        plan.a = quantizer.transform.a;
        plan.c = quantizer.transform.c;
        plan.padded_c = qd_pad(plan.c);
    }
    /* bf16's error is lost beside that of a coarse grid, and would show beside any other. */
    plan.form = quantizer.grid.bits && quantizer.grid.bits <= 4 ? 0 : QD_PRECISE;
    /* oneDNN is quickest where a tile's width is a multiple of 64. */
    int64_t unit = plan.padded_c % 64 == 0 ? 1 : plan.padded_c % 32 == 0 ? 2 : 4;
    plan.rows = plan.rows < unit ? plan.rows : plan.rows / unit * unit;
    return plan;
}

/* Readies the factors in the shared workspace, and returns so many more floats of it. */
static float *ready_factors(tiling *plan, int64_t more) {
    int64_t left = qd_tile_floats(plan->a, plan->a), right = qd_tile_floats(plan->c, plan->c);
    float *space = qd_cpu_shared_scratch(2 * (left + right) + more + 1);
    qd_mat l = qd_mat_of(plan->quantizer.transform.left, QD_F32, plan->a, plan->a);
    qd_mat r = qd_mat_of(plan->quantizer.transform.right, QD_F32, plan->c, plan->c);
    if (plan->a) {
        plan->left = qd_tile_left(qd_take(&space, left), l, plan->form);
        plan->left_turned = qd_tile_left(qd_take(&space, left), l, plan->form | QD_TURNED);
        plan->right = qd_tile_right(qd_take(&space, right), r, plan->form);
        plan->right_turned = qd_tile_right(qd_take(&space, right), r, plan->form | QD_TURNED);
    }
    return space;
}

/* Without `backward`, the three tiles take turns in one place. The gaps keep loads and stores of
 * two buffers from looking alike to the processor. */
static buffers take_buffers(const tiling *plan, bool backward) {
    enum { GAP = 80 };
    int64_t tile = plan->a * plan->rows * plan->padded_c + GAP, row = qd_pad(plan->cols) + GAP;
    int64_t side = qd_tile_floats(plan->a, plan->rows * plan->padded_c) + GAP;
    float *space = qd_cpu_scratch(3 * tile + 2 * side + 2 * row);
    buffers b;
    b.x = qd_take(&space, tile);
    b.y = qd_take(&space, tile);
    b.t = backward ? qd_take(&space, tile) : b.x;
    b.sides[0] = qd_take(&space, side);
    b.sides[1] = qd_take(&space, side);
    b.row = memset(space, 0, (size_t)row * 2 * 4);
    b.other_row = b.row + row;
    return b;
}

/* Both copy whole vectors. A run's padding so gets the start of the next run, which every product
 * either skips or multiplies by 0; and `row` needs one vector of slack. `scale` may be NULL. */
QD_INLINE void row_to_tile(float *tile, const tiling *plan, int64_t rows, int64_t r,
                           const float *row, const float *scale) {
    const int64_t a = plan->a, c = plan->c, padded = plan->padded_c;
    for (int64_t j = 0; j < padded; j += QD_LANES)
        for (int64_t i = 0; i < a; i++) {
            qd_vec x = QD_VEC(row + i * c + j);
            if (scale)
                x *= QD_VEC(scale + i * c + j);
            QD_VEC(tile + (i * rows + r) * padded + j) = x;
        }
}

static void tile_to_row(float *row, const tiling *plan, int64_t rows, int64_t r,
                        const float *tile) {
    const int64_t a = plan->a, c = plan->c, padded = plan->padded_c;
    for (int64_t j = padded - QD_LANES; j >= 0; j -= QD_LANES) /* padding first */
        for (int64_t i = 0; i < a; i++)
            QD_VEC(row + i * c + j) = QD_VEC(tile + (i * rows + r) * padded + j);
}

static void scale_row(float *restrict out, const float *in, const float *scale, int64_t cols) {
    if (!scale)
        memcpy(out, in, (size_t)cols * 4);
    else
        for (int64_t j = 0; j < cols; j++)
            out[j] = in[j] * scale[j];
}

/* A tile as (a rows) x c, and as a x (rows c). */
static qd_mat tall(float *tile, const tiling *plan, int64_t rows) {
    return (qd_mat){tile, QD_F32, plan->a * rows, plan->c, plan->padded_c};
}

static qd_mat wide(float *tile, const tiling *plan, int64_t rows) {
    return qd_mat_of(tile, QD_F32, plan->a, rows * plan->padded_c);
}

static void transform_tile(const buffers *b, const tiling *plan, qd_mat in) {
    const float *scale = plan->quantizer.transform.scale;
    if (!plan->a)
        return;
    for (int64_t r = 0; r < in.rows; r++)
        if (plan->c == plan->padded_c) {
            row_to_tile(b->x, plan, in.rows, r, qd_row(in, r), scale);
        } else {
            scale_row(b->row, qd_row(in, r), scale, plan->cols);
            row_to_tile(b->x, plan, in.rows, r, b->row, NULL);
        }
    qd_tile_multiply(b->y, qd_tile_left(b->sides[0], tall(b->x, plan, in.rows), plan->form),
                     plan->right, false);
    qd_tile_multiply(b->t, plan->left_turned,
                     qd_tile_right(b->sides[0], wide(b->y, plan, in.rows), plan->form), false);
}

/* Puts row r of a transformed tile in b->row. */
static void fetch_row(const buffers *b, const tiling *plan, qd_mat in, int64_t r) {
    if (plan->a)
        tile_to_row(b->row, plan, in.rows, r, b->t);
    else
        scale_row(b->row, qd_row(in, r), plan->quantizer.transform.scale, plan->cols);
}

QD_INLINE qd_group fit_group(const tiling *plan, int64_t row, const float *x, int64_t count) {
    const qd_quantizer *q = &plan->quantizer;
    return qd_group_fit(q->grid, qd_range_of(x, count),
                        q->clips && q->per_row ? qd_clips_shrink(q->clips + 2 * row) : plan->shrink,
                        q->per_row);
}

static void round_row(const qd_quantized *out, const tiling *plan, int64_t row,
                      const float *restrict t) {
    const qd_quantizer *quantizer = &plan->quantizer;
    int64_t cols = plan->cols;
    if (!quantizer->grid.bits) {
        memcpy(qd_row(out->values, row), t, (size_t)cols * 4);
        return;
    }
    int64_t size = qd_grid_group(quantizer->grid, cols);
    for (int64_t first = 0, index = 0; first < cols; first += size, index++) {
        qd_group group = fit_group(plan, row, t + first, size);
        if (out->values.data) {
            float *values = qd_row(out->values, row);
            for (int64_t j = first; j < first + size; j++)
                values[j] = qd_qparams_value(group.qparams, qd_group_code(group, t[j]));
        }
        if (out->codes.data) {
            uint8_t *restrict codes = qd_mat_at(out->codes, row, 0);
            for (int64_t j = first; j < first + size; j++)
                codes[j] = (uint8_t)qd_code_bits(group.grid.levels, qd_group_code(group, t[j]));
        }
        if (out->scales.data)
            qd_row(out->scales, row)[index] = group.qparams.scale;
        if (out->zeros.data)
            qd_row(out->zeros, row)[index] = group.qparams.zero;
    }
}

void qd_cpu_quantize(qd_quantized out, qd_mat in, qd_quantizer quantizer) {
    tiling plan = plan_tiles(quantizer, in.cols);
    ready_factors(&plan, 0);
#pragma omp parallel if (in.rows > 2 * plan.rows)
    {
        buffers b = take_buffers(&plan, false);
#pragma omp for
        for (int64_t first = 0; first < in.rows; first += plan.rows) {
            qd_mat tile = qd_mat_rows(in, first, QD_MIN(plan.rows, in.rows - first));
            transform_tile(&b, &plan, tile);
            for (int64_t r = 0; r < tile.rows; r++) {
                qd_prefetch_row(in, first + plan.rows + r);
                fetch_row(&b, &plan, tile, r);
                round_row(&out, &plan, first + r, b.row);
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

static void round_row_backward(float *restrict dt, float *d_clips, const tiling *plan, int64_t row,
                               const float *t, const float *dy) {
    const qd_quantizer *quantizer = &plan->quantizer;
    int64_t cols = plan->cols;
    if (!quantizer->grid.bits) {
        memcpy(dt, dy, (size_t)cols * 4);
        return;
    }
    int64_t size = qd_grid_group(quantizer->grid, cols);
    for (int64_t first = 0; first < cols; first += size) {
        qd_group group = fit_group(plan, row, t + first, size);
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
    float *clips, *scale, *left, *right; /* the last two with padded rows */
} partial_sums;

static int64_t sums_size(const tiling *plan) {
    return 16 + qd_pad(plan->cols) + plan->a * qd_pad(plan->a) + plan->c * plan->padded_c;
}

static partial_sums sums_at(float *space, const tiling *plan) {
    float *left = space + 16 + qd_pad(plan->cols);
    return (partial_sums){space, space + 16, left, left + plan->a * qd_pad(plan->a)};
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
    int64_t rows = QD_MIN(plan->rows, call->in.rows - first);
    qd_mat tile = qd_mat_rows(call->in, first, rows);
    const qd_quantizer *quantizer = &call->quantizer;
    transform_tile(b, plan, tile);
    for (int64_t r = 0, row = first; r < rows; r++, row++) {
        qd_prefetch_row(call->in, row + plan->rows);
        fetch_row(b, plan, tile, r);
        float *d_clips =
            quantizer->clips && quantizer->per_row ? call->d_clips + 2 * row : sums.clips;
        round_row_backward(b->other_row, d_clips, plan, row, b->row, qd_row(call->d_values, row));
        if (plan->a)
            row_to_tile(b->t, plan, rows, r, b->other_row, NULL);
        else
            unscale_row(call, sums, row, b->other_row);
    }
    if (!plan->a)
        return;
    /* Each tile in turn gives way to its gradient. */
    qd_mat d_t = wide(b->t, plan, rows), d_y = tall(b->y, plan, rows);
    qd_tile_multiply(sums.left, qd_tile_left(b->sides[0], wide(b->y, plan, rows), plan->form),
                     qd_tile_right(b->sides[1], d_t, plan->form | QD_TURNED), true);
    qd_tile_multiply(b->y, plan->left, qd_tile_right(b->sides[0], d_t, plan->form), false);
    qd_tile_multiply(sums.right,
                     qd_tile_left(b->sides[0], tall(b->x, plan, rows), plan->form | QD_TURNED),
                     qd_tile_right(b->sides[1], d_y, plan->form), true);
    qd_tile_multiply(b->x, qd_tile_left(b->sides[0], d_y, plan->form), plan->right_turned, false);
    for (int64_t r = 0; r < rows; r++) {
        qd_prefetch_row(call->d_values, first + rows + r);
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
    tiling plan = plan_tiles(quantizer, in.cols);
    int64_t tiles = qd_ceil_div(in.rows, plan.rows), size = sums_size(&plan);
    int64_t parts = QD_MIN(qd_ceil_div(tiles, 2), MOST_PARTS);
    float *space = ready_factors(&plan, parts * size);
#pragma omp parallel for if (parts > 1)
    for (int64_t part = 0; part < parts; part++) {
        buffers b = take_buffers(&plan, true);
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
        for (int64_t i = 0; i < plan.a; i++)
            add(d_transform.left + i * plan.a, sums.left + i * qd_pad(plan.a), plan.a);
        for (int64_t i = 0; i < plan.c; i++)
            add(d_transform.right + i * plan.c, sums.right + i * plan.padded_c, plan.c);
    }
}
