/* Attention. A task is one sequence's key/value head. It takes the queries of all the heads that
 * read it a tile at a time, against a block of keys at a time, so that scores stay in the cache.
 * Scores are keys x queries: vectors run across queries, and a softmax needs no sum across lanes.
 */
#include <float.h>

#include "kernels/cpu/tile.h"

enum { QUERIES = 96, KEYS = 64, SCORES = KEYS * QUERIES };

typedef struct {
    qd_span span;
    qd_mask mask;
    int64_t dim, head;
    int64_t group; /* query heads that read this head */
    int64_t blocks;
    float scale;
    float *space; /* what is left of the thread's */
} head_task;

/* It has room for `per_block` results of blocks_of, `per_tile` of take_rows, and three of scores.
 */
static head_task task_of(qd_attention attention, int32_t span, int64_t head, int per_block,
                         int per_tile) {
    int64_t dim = attention.head_dim, blocks = qd_ceil_div(attention.spans[span].keys, KEYS);
    int64_t block = qd_tile_floats(KEYS, dim) + 16;
    return (head_task){attention.spans[span],
                       attention.mask,
                       dim,
                       head,
                       attention.q.cols / attention.k.cols,
                       blocks,
                       attention.scale,
                       qd_cpu_scratch(per_block * (blocks + 1) * block +
                                      per_tile * qd_tile_floats(QUERIES, dim) +
                                      (int64_t)3 * SCORES)};
}

static float *take_rows(head_task *task) {
    return qd_take(&task->space, qd_tile_floats(QUERIES, task->dim));
}

static qd_mat block_of(const head_task *task, qd_mat m, int64_t block) {
    return qd_mat_block(qd_mat_rows(m, task->span.first_key, task->span.keys), block * KEYS,
                        task->head * task->dim, KEYS, task->dim);
}

/* Each block of the head's keys or values, as a left side. */
static const qd_tile *blocks_of(head_task *task, qd_mat m, int form) {
    qd_tile *tiles = (qd_tile *)(void *)qd_take(&task->space, 16 * task->blocks);
    for (int64_t i = 0; i < task->blocks; i++)
        tiles[i] = qd_tile_left(qd_take(&task->space, qd_tile_floats(KEYS, task->dim)),
                                block_of(task, m, i), form);
    return tiles;
}

/* The task's queries are numbered by position, and within it by head. */
typedef struct {
    int64_t first, count;
    int64_t width;                          /* the count, padded */
    int32_t rows[QUERIES], heads[QUERIES];  /* of q */
    int32_t starts[QUERIES], ends[QUERIES]; /* of the keys that each sees */
} query_tile;

static bool next_tile(query_tile *tile, const head_task *task) {
    qd_span span = task->span;
    tile->first += tile->count;
    tile->count = QD_MIN(QUERIES, span.queries * task->group - tile->first);
    tile->width = qd_pad(tile->count);
    int32_t query = (int32_t)(tile->first / task->group),
            member = (int32_t)(tile->first % task->group);
    for (int64_t i = 0; i < tile->width; i++) {
        int32_t position = span.keys - span.queries + query;
        tile->rows[i] = span.first_query + query;
        tile->heads[i] = (int32_t)(task->head * task->group) + member;
        tile->starts[i] = qd_mask_first(task->mask, position, span.keys);
        tile->ends[i] = qd_mask_end(task->mask, position, span.keys);
        if (i + 1 < tile->count && ++member == task->group) {
            member = 0;
            query++;
        }
    }
    return tile->count > 0;
}

/* Query i's part of `m`, in which each head has `size` columns. */
static float *query_in(qd_mat m, int64_t size, const query_tile *tile, int64_t i) {
    return qd_row(m, tile->rows[i]) + tile->heads[i] * size;
}

QD_INLINE void copy_head(float *restrict to, const float *from, int64_t dim) {
    int64_t j = 0;
    for (; j + QD_LANES <= dim; j += QD_LANES)
        QD_VEC(to + j) = QD_VEC(from + j);
    for (; j < dim; j++)
        to[j] = from[j];
}

/* width x dim, with zeros past the count. */
static qd_mat gather(float *to, qd_mat m, const head_task *task, const query_tile *tile) {
    for (int64_t i = 0; i < tile->count; i++)
        copy_head(to + i * task->dim, query_in(m, task->dim, tile, i), task->dim);
    memset(to + tile->count * task->dim, 0, (size_t)((tile->width - tile->count) * task->dim) * 4);
    return qd_mat_of(to, QD_F32, tile->width, task->dim);
}

/* From dim x width. */
static void scatter(qd_mat m, float *from, float *space, const head_task *task,
                    const query_tile *tile) {
    qd_cpu_transpose_block(qd_mat_of(space, QD_F32, tile->width, task->dim),
                           qd_mat_of(from, QD_F32, task->dim, tile->width));
    for (int64_t i = 0; i < tile->count; i++)
        copy_head(query_in(m, task->dim, tile, i), space + i * task->dim, task->dim);
}

/* One block's scores, unscaled, with -infinity where a query does not see a key. */
static qd_mat score(float *restrict scores, const query_tile *tile, const qd_tile *keys,
                    int64_t block, qd_tile queries) {
    int32_t first = (int32_t)block * KEYS, count = (int32_t)keys[block].rows;
    qd_tile_multiply(scores, keys[block], queries, false);
    if (first < tile->starts[tile->width - 1] || first + count > tile->ends[0])
        for (int32_t key = first; key < first + count; key++)
            for (int64_t i = 0; i < tile->width; i += QD_LANES)
#pragma omp simd
                for (int64_t j = i; j < i + QD_LANES; j++) {
                    float *x = scores + (key - first) * tile->width + j;
                    *x = (key >= tile->starts[j]) & (key < tile->ends[j]) ? *x : -INFINITY;
                }
    return qd_mat_of(scores, QD_F32, count, tile->width);
}

QD_INLINE qd_vec exp_of(qd_vec x) {
    float lanes[QD_LANES];
    QD_VEC(lanes) = x;
#pragma omp simd
    for (int i = 0; i < QD_LANES; i++)
        lanes[i] = qd_exp(lanes[i]);
    return QD_VEC(lanes);
}

/* Each query's softmax over the blocks so far. */
typedef struct {
    float most[QUERIES], sums[QUERIES];
} softmax;

static void scale_columns(qd_mat m, int64_t first, qd_vec factors) {
    for (int64_t i = 0; i < m.rows; i++)
        QD_VEC(qd_row(m, i) + first) *= factors;
}

/* Turns scores into weights, and shrinks what was mixed under a lower maximum. */
static void extend_softmax(softmax *s, qd_mat scores, qd_mat mixed, float scale) {
    for (int64_t j = 0; j < scores.cols; j += QD_LANES) {
        qd_vec most = QD_VEC(s->most + j), sum = {0};
        qd_vec others = most; /* a second chain, for the processor to overlap */
        for (int64_t key = 0; key < scores.rows; key += 2) {
            most = qd_vec_max(most, QD_VEC(qd_row(scores, key) + j));
            others =
                qd_vec_max(others, QD_VEC(qd_row(scores, QD_MIN(key + 1, scores.rows - 1)) + j));
        }
        most = qd_vec_max(most, others);
        for (int64_t key = 0; key < scores.rows; key++) {
            float *x = qd_row(scores, key) + j;
            sum += QD_VEC(x) = exp_of((QD_VEC(x) - most) * scale);
        }
        qd_vec kept = exp_of((QD_VEC(s->most + j) - most) * scale);
        QD_VEC(s->most + j) = most;
        QD_VEC(s->sums + j) = QD_VEC(s->sums + j) * kept + sum;
        scale_columns(mixed, j, kept);
    }
}

/* Heads lie too far apart for the processor to foresee them. So with each of its first blocks, a
 * tile asks for a part of its own output and of the next tile's queries. */
static void look_ahead(qd_mat out, qd_mat q, const head_task *task, const query_tile *tile,
                       int64_t part) {
    enum { PART = QUERIES / 4 };
    for (int64_t i = part * PART; i < QD_MIN((part + 1) * PART, tile->count); i++) {
        qd_prefetch(query_in(out, task->dim, tile, i), task->dim);
        if (tile->rows[i] + QUERIES / task->group < q.rows)
            qd_prefetch(query_in(q, task->dim, tile, i) + QUERIES / task->group * q.stride,
                        task->dim);
    }
}

static void attend_head(qd_mat out, qd_mat log_sums, qd_attention attention, head_task task) {
    const qd_tile *keys = blocks_of(&task, attention.k, 0),
                  *values = blocks_of(&task, attention.v, QD_TURNED);
    float *rows = take_rows(&task), *q_space = take_rows(&task), *sums = take_rows(&task);
    float *scores = qd_take(&task.space, SCORES), *weights = task.space;
    for (query_tile tile = {0}; next_tile(&tile, &task);) {
        qd_tile queries =
            qd_tile_right(q_space, gather(rows, attention.q, &task, &tile), QD_TURNED);
        qd_mat mixed = qd_mat_of(memset(sums, 0, (size_t)(task.dim * tile.width) * 4), QD_F32,
                                 task.dim, tile.width);
        softmax s = {0};
        for (int64_t i = 0; i < QUERIES; i++)
            s.most[i] = -FLT_MAX; /* a block may hide all its keys from a query */
        for (int64_t b = tile.starts[0] / KEYS; b * KEYS < tile.ends[tile.width - 1]; b++) {
            qd_mat block = score(scores, &tile, keys, b, queries);
            look_ahead(out, attention.q, &task, &tile, b - tile.starts[0] / KEYS);
            extend_softmax(&s, block, mixed, task.scale);
            qd_tile_multiply(sums, values[b], qd_tile_right(weights, block, 0), true);
        }
        for (int64_t j = 0; j < tile.width; j += QD_LANES)
            scale_columns(mixed, j, 1 / QD_VEC(s.sums + j));
        scatter(out, sums, rows, &task, &tile);
        for (int64_t i = 0; log_sums.data && i < tile.count; i++)
            *query_in(log_sums, 1, &tile, i) = s.most[i] * task.scale + logf(s.sums[i]);
    }
}

void qd_cpu_attend(qd_mat out, qd_mat log_sums, qd_attention attention) {
#pragma omp parallel for collapse(2) schedule(dynamic)
    for (int32_t span = 0; span < attention.span_count; span++)
        for (int64_t head = 0; head < attention.k.cols / attention.head_dim; head++)
            attend_head(out, log_sums, attention, task_of(attention, span, head, 2, 3));
}

typedef struct {
    qd_mat d_q, d_k, d_v, d_out, out, log_sums;
} gradients;

/* Scores become weights, and the weights' gradients those of the scores. `means` are each query's
 * weighted means of the former. */
static void softmax_backward(qd_mat scores, float *d_weights, const float *log_sums,
                             const float *means, float scale) {
    for (int64_t key = 0; key < scores.rows; key++)
        for (int64_t j = 0; j < scores.cols; j += QD_LANES) {
            float *x = qd_row(scores, key) + j, *d = d_weights + key * scores.cols + j;
            qd_vec weight = QD_VEC(x) = exp_of(QD_VEC(x) * scale - QD_VEC(log_sums + j));
            QD_VEC(d) = weight * (QD_VEC(d) - QD_VEC(means + j)) * scale;
        }
}

static void store_keys(qd_mat m, const head_task *task, const float *from) {
    for (int64_t i = 0; i < task->span.keys; i++)
        memcpy(qd_row(m, task->span.first_key + i) + task->head * task->dim,
               from + i * qd_pad(task->dim), (size_t)task->dim * 4);
}

/* A tile's rows of q or of d_out, as both the right sides that they are needed as. */
typedef struct {
    qd_tile plain, turned;
} both_ways;

static both_ways both_ways_of(head_task *task, qd_mat m, const query_tile *tile) {
    qd_mat rows = gather(take_rows(task), m, task, tile);
    float *plain = take_rows(task), *turned = take_rows(task);
    return (both_ways){qd_tile_right(plain, rows, 0), qd_tile_right(turned, rows, QD_TURNED)};
}

static void attend_head_backward(const gradients *g, qd_attention attention, head_task task) {
    const qd_tile *keys = blocks_of(&task, attention.k, 0),
                  *values = blocks_of(&task, attention.v, 0);
    const qd_tile *turned_keys = blocks_of(&task, attention.k, QD_TURNED);
    int64_t size = qd_tile_floats(KEYS, task.dim);
    float *d_k = qd_take(&task.space, task.blocks * size),
          *d_v = qd_take(&task.space, task.blocks * size);
    float *d_q = take_rows(&task), *scores = qd_take(&task.space, SCORES);
    float *d_scores = qd_take(&task.space, SCORES), *side = qd_take(&task.space, SCORES),
          *rest = task.space;
    memset(d_k, 0, (size_t)(2 * task.blocks * size) * 4);
    for (query_tile tile = {0}; next_tile(&tile, &task); task.space = rest) {
        both_ways q = both_ways_of(&task, attention.q, &tile),
                  d_out = both_ways_of(&task, g->d_out, &tile);
        float log_sums[QUERIES] = {0}, means[QUERIES] = {0};
        for (int64_t i = 0; i < tile.count; i++) {
            log_sums[i] = *query_in(g->log_sums, 1, &tile, i);
            means[i] = qd_dot(query_in(g->d_out, task.dim, &tile, i),
                              query_in(g->out, task.dim, &tile, i), task.dim);
        }
        for (int64_t first = tile.starts[0] / KEYS, b = first; b * KEYS < tile.ends[tile.width - 1];
             b++) {
            qd_mat weights = score(scores, &tile, keys, b, q.turned);
            qd_mat d = qd_mat_of(d_scores, QD_F32, weights.rows, weights.cols);
            qd_tile_multiply(d_scores, values[b], d_out.turned, false);
            softmax_backward(weights, d_scores, log_sums, means, task.scale);
            qd_tile_multiply(d_v + b * size, qd_tile_left(side, weights, 0), d_out.plain, true);
            qd_tile_multiply(d_k + b * size, qd_tile_left(side, d, 0), q.plain, true);
            qd_tile_multiply(d_q, turned_keys[b], qd_tile_right(side, d, 0), b > first);
        }
        scatter(g->d_q, d_q, rest, &task, &tile);
    }
    store_keys(g->d_k, &task, d_k);
    store_keys(g->d_v, &task, d_v);
}

void qd_cpu_attend_backward(qd_mat d_q, qd_mat d_k, qd_mat d_v, qd_mat d_out, qd_mat out,
                            qd_mat log_sums, qd_attention attention) {
    gradients g = {d_q, d_k, d_v, d_out, out, log_sums};
#pragma omp parallel for collapse(2) schedule(dynamic)
    for (int32_t span = 0; span < attention.span_count; span++)
        for (int64_t head = 0; head < attention.k.cols / attention.head_dim; head++)
            attend_head_backward(&g, attention, task_of(attention, span, head, 5, 7));
}
