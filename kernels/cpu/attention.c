/* Attention. A task is one sequence's key/value head: it copies that head into padded, dense
 * blocks, then takes its queries a tile at a time, so the scores never leave the cache. */
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/vector.h"

enum { TILE = 32 };

typedef struct {
    qd_span span;
    qd_mask mask;
    int64_t dim, padded_dim, padded_keys;
    int64_t column; /* of this head in k and v */
    int64_t group;  /* query heads that read it */
    float scale;
} head_task;

static head_task task_of(qd_attention attention, int32_t span, int64_t head) {
    int64_t dim = attention.head_dim;
    return (head_task){attention.spans[span],
                       attention.mask,
                       dim,
                       qd_pad(dim),
                       qd_pad(attention.spans[span].keys),
                       head * dim,
                       attention.q.cols / attention.k.cols,
                       1 / sqrtf((float)dim)};
}

/* count x padded_dim, from `first` on. */
static void copy_head(float *to, const head_task *task, const float *first, int64_t stride,
                      int64_t count) {
    for (int64_t i = 0; i < count; i++)
        for (int64_t j = 0; j < task->padded_dim; j++)
            to[i * task->padded_dim + j] = j < task->dim ? first[i * stride + j] : 0;
}

static void store_head(qd_mat m, int64_t row, int64_t column, const head_task *task,
                       const float *from, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        memcpy(qd_row(m, row + i) + column, from + i * task->padded_dim, (size_t)task->dim * 4);
}

static const float *keys_of(const head_task *task, qd_mat m) {
    return qd_row(m, task->span.first_key) + task->column;
}

/* dim x padded_keys */
static void transpose_keys(float *to, const head_task *task, qd_mat m, float scale) {
    const float *first = keys_of(task, m);
    for (int64_t block = 0; block < task->padded_keys; block += QD_LANES)
        for (int64_t j = 0; j < task->dim; j++)
            for (int64_t i = block; i < block + QD_LANES; i++)
                to[j * task->padded_keys + i] =
                    i < task->span.keys ? first[i * m.stride + j] * scale : 0;
}

/* Some queries of one head, and the run of keys that any of them sees. */
typedef struct {
    int64_t row, column, count; /* in q */
    int32_t position;           /* of the first */
    int64_t first_key, keys;    /* first_key is a multiple of QD_LANES */
} query_tile;

static query_tile tile_of(const head_task *task, int64_t member, int32_t first) {
    qd_span span = task->span;
    int32_t count = QD_MIN(TILE, span.queries - first), position = span.keys - span.queries + first;
    int64_t first_key = (int64_t)qd_mask_first(task->mask, position) / QD_LANES * QD_LANES;
    return (query_tile){span.first_query + first,
                        task->column * task->group + member * task->dim,
                        count,
                        position,
                        first_key,
                        qd_mask_end(task->mask, position + count - 1, span.keys) - first_key};
}

/* out (count x padded_keys) = the tile's rows of m, times a result of transpose_keys. */
static void against_keys(float *out, const head_task *task, query_tile tile, qd_mat m,
                         const float *transposed) {
    qd_cpu_small_product((qd_product){out, task->padded_keys, qd_row(m, tile.row) + tile.column,
                                      m.stride, 1, transposed + tile.first_key, task->padded_keys,
                                      tile.count, qd_pad(tile.keys), task->dim, false});
}

/* out (count x padded_dim) = weights, times a result of copy_head. */
static void mix_keys(float *out, const head_task *task, query_tile tile, const float *weights,
                     const float *head) {
    qd_cpu_small_product((qd_product){out, task->padded_dim, weights, task->padded_keys, 1,
                                      head + tile.first_key * task->padded_dim, task->padded_dim,
                                      tile.count, task->padded_dim, tile.keys, false});
}

/* d_head (keys x padded_dim) += weights^T rows */
static void add_to_keys(float *d_head, const head_task *task, query_tile tile, const float *weights,
                        const float *rows) {
    qd_cpu_small_product((qd_product){d_head + tile.first_key * task->padded_dim, task->padded_dim,
                                      weights, 1, task->padded_keys, rows, task->padded_dim,
                                      tile.keys, task->padded_dim, tile.count, true});
}

/* Row i of a tile's scores, with -infinity at the keys that it does not see. */
static float *masked_row(float *scores, const head_task *task, query_tile tile, int64_t i) {
    float *row = scores + i * task->padded_keys;
    int32_t position = tile.position + (int32_t)i;
    for (int64_t j = 0; j < qd_mask_first(task->mask, position) - tile.first_key; j++)
        row[j] = -INFINITY;
    for (int64_t j = qd_mask_end(task->mask, position, task->span.keys) - tile.first_key;
         j < qd_pad(tile.keys); j++)
        row[j] = -INFINITY;
    return row;
}

static void exponentiate(float *row, int64_t count, float shift) {
    for (int64_t j = 0; j < count; j++)
        row[j] = qd_exp(row[j] - shift);
}

static void attend_head(qd_mat out, qd_mat log_sums, qd_attention attention, head_task task) {
    int64_t head_size = task.padded_keys * task.padded_dim;
    float *space = qd_cpu_scratch(2 * head_size + TILE * (task.padded_keys + task.padded_dim));
    float *k_transposed = qd_take(&space, head_size), *v = qd_take(&space, head_size);
    float *scores = qd_take(&space, TILE * task.padded_keys), *mixed = space;
    transpose_keys(k_transposed, &task, attention.k, task.scale);
    copy_head(v, &task, keys_of(&task, attention.v), attention.v.stride, task.span.keys);
    for (int64_t member = 0; member < task.group; member++)
        for (int32_t first = 0; first < task.span.queries; first += TILE) {
            query_tile tile = tile_of(&task, member, first);
            int64_t width = qd_pad(tile.keys);
            float most[TILE], sums[TILE];
            against_keys(scores, &task, tile, attention.q, k_transposed);
            for (int64_t i = 0; i < tile.count; i++)
                most[i] = qd_largest(masked_row(scores, &task, tile, i), width, 1, -INFINITY);
            for (int64_t i = 0; i < tile.count; i++)
                exponentiate(scores + i * task.padded_keys, width, most[i]);
            for (int64_t i = 0; i < tile.count; i++)
                sums[i] = qd_sum(scores + i * task.padded_keys, width);
            mix_keys(mixed, &task, tile, scores, v);
            for (int64_t i = 0; i < tile.count; i++) {
                float *y = qd_row(out, tile.row + i) + tile.column, inverse = 1 / sums[i];
                for (int64_t j = 0; j < task.dim; j++)
                    y[j] = mixed[i * task.padded_dim + j] * inverse;
                if (log_sums.data)
                    qd_row(log_sums, tile.row + i)[tile.column / task.dim] =
                        most[i] + logf(sums[i]);
            }
        }
}

void qd_cpu_attend(qd_mat out, qd_mat log_sums, qd_attention attention) {
#pragma omp parallel for collapse(2) schedule(dynamic)
    for (int32_t span = 0; span < attention.span_count; span++)
        for (int64_t head = 0; head < attention.k.cols / attention.head_dim; head++)
            attend_head(out, log_sums, attention, task_of(attention, span, head));
}

typedef struct {
    qd_mat d_q, d_k, d_v, d_out, out, log_sums;
} gradients;

static void attend_head_backward(const gradients *g, qd_attention attention, head_task task) {
    int64_t head_size = task.padded_keys * task.padded_dim;
    float *space = qd_cpu_scratch(5 * head_size + TILE * (2 * task.padded_keys + task.padded_dim));
    float *k_transposed = qd_take(&space, head_size), *v_transposed = qd_take(&space, head_size);
    float *k = qd_take(&space, head_size);
    float *d_k = qd_take(&space, head_size), *d_v = qd_take(&space, head_size);
    float *weights = qd_take(&space, TILE * task.padded_keys);
    float *d_scores = qd_take(&space, TILE * task.padded_keys), *rows = space;
    transpose_keys(k_transposed, &task, attention.k, task.scale);
    transpose_keys(v_transposed, &task, attention.v, 1);
    copy_head(k, &task, keys_of(&task, attention.k), attention.k.stride, task.span.keys);
    memset(d_k, 0, (size_t)head_size * 2 * 4);
    for (int64_t member = 0; member < task.group; member++)
        for (int32_t first = 0; first < task.span.queries; first += TILE) {
            query_tile tile = tile_of(&task, member, first);
            int64_t width = qd_pad(tile.keys);
            const float *d_out = qd_row(g->d_out, tile.row) + tile.column;
            against_keys(weights, &task, tile, attention.q, k_transposed);
            against_keys(d_scores, &task, tile, g->d_out, v_transposed);
            for (int64_t i = 0; i < tile.count; i++) {
                float *p = masked_row(weights, &task, tile, i);
                float *d = d_scores + i * task.padded_keys;
                exponentiate(p, width, qd_row(g->log_sums, tile.row + i)[tile.column / task.dim]);
                float mean = qd_dot(d_out + i * g->d_out.stride,
                                    qd_row(g->out, tile.row + i) + tile.column, task.dim);
                for (int64_t j = 0; j < width; j++)
                    d[j] = p[j] * (d[j] - mean) * task.scale;
            }
            copy_head(rows, &task, d_out, g->d_out.stride, tile.count);
            add_to_keys(d_v, &task, tile, weights, rows);
            copy_head(rows, &task, qd_row(attention.q, tile.row) + tile.column, attention.q.stride,
                      tile.count);
            add_to_keys(d_k, &task, tile, d_scores, rows);
            mix_keys(rows, &task, tile, d_scores, k);
            store_head(g->d_q, tile.row, tile.column, &task, rows, tile.count);
        }
    store_head(g->d_k, task.span.first_key, task.column, &task, d_k, task.span.keys);
    store_head(g->d_v, task.span.first_key, task.column, &task, d_v, task.span.keys);
}

void qd_cpu_attend_backward(qd_mat d_q, qd_mat d_k, qd_mat d_v, qd_mat d_out, qd_mat out,
                            qd_mat log_sums, qd_attention attention) {
    gradients g = {d_q, d_k, d_v, d_out, out, log_sums};
#pragma omp parallel for collapse(2) schedule(dynamic)
    for (int32_t span = 0; span < attention.span_count; span++)
        for (int64_t head = 0; head < attention.k.cols / attention.head_dim; head++)
            attend_head_backward(&g, attention, task_of(attention, span, head));
}
