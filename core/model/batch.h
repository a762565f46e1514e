/* Sequences of unequal length, laid end to end with no padding. */
#pragma once

#include "core/base/hash.h"
#include "core/device/device.h"
#include "core/model/arch.h"

/* On the host. Start it zeroed. */
typedef struct {
    int32_t *tokens;
    int32_t *starts; /* count + 1 of them, once there is a sequence */
    int32_t count;
    size_t token_capacity, start_capacity;
    float *signals; /* optional: a row for each token. See canvas.h */
} qd_sequences;

/* Appends a sequence and returns its tokens, for the caller to fill. */
int32_t *qd_sequences_add(qd_sequences *sequences, int32_t length);
void qd_sequences_add_copy(qd_sequences *sequences, const int32_t *tokens, int32_t length);
qd_digest qd_sequences_digest(const qd_sequences *sequences);
void qd_sequences_free(qd_sequences *sequences);

static inline int32_t qd_sequence_length(const qd_sequences *sequences, int32_t index) {
    return sequences->starts[index + 1] - sequences->starts[index];
}

int32_t qd_sequences_longest(const qd_sequences *sequences);

/* The most that a pass takes, unless one sequence is longer: enough for efficient products, and few
 * enough for the cache. */
int32_t qd_pass_rows(const qd_arch *arch);
/* A view of the sequences from `first` on that one pass should take. Its `starts` are still those
 * of the whole. */
qd_sequences qd_sequences_pass(const qd_sequences *sequences, int32_t first, const qd_arch *arch);
/* As many prompts, from `first` on, as one pass should take, each followed by `window` masks. */
qd_sequences qd_sequences_canvas(const qd_sequences *prompts, int32_t first, int32_t window,
                                 const qd_arch *arch);
/* How many prompts that is. */
int32_t qd_canvas_count(const qd_sequences *prompts, int32_t first, int32_t window,
                        const qd_arch *arch);
/* Into [canvas->count, window]. */
void qd_canvas_copy_windows(int32_t *windows, const qd_sequences *canvas, int32_t window);

static inline qd_sequences qd_sequences_view(const qd_sequences *all, int32_t first,
                                             int32_t count) {
    return (qd_sequences){.tokens = all->tokens,
                          .starts = all->starts + first,
                          .count = count,
                          .signals = all->signals};
}

static inline int32_t qd_sequences_rows(const qd_sequences *sequences) {
    return sequences->count ? sequences->starts[sequences->count] - sequences->starts[0] : 0;
}

/* RoPE's tables on a device, which grow as positions need. Start it as {arch, {device}}. */
typedef struct {
    const qd_arch *arch;
    qd_arena arena;
    qd_mat tables[QD_MAX_ROPES];
} qd_rope;

void qd_rope_reserve(qd_rope *rope, int64_t positions);

/* What a sublayer needs to know of its rows, in the device's scratch. */
typedef struct {
    qd_device *device;
    const qd_arch *arch;
    qd_mat ropes[QD_MAX_ROPES];
    const int32_t *positions;
    qd_attention attention; /* the spans; the sublayer adds the rest */
    int64_t rows;
    const int32_t
        *canvas_picks; /* if there is a canvas: each row's number, plus `rows` within it */
    /* Optional: room for arch->cache_width values of each token, and the spans on the host. */
    qd_mat cache;
    qd_mat memory; /* with a cache: arch->memory_width floats for each sequence */
    const qd_span *host_spans;
} qd_batch;

/* A sublayer's share of the cache, with a row for each token. */
static inline qd_mat qd_batch_cache(const qd_batch *batch, const qd_sublayer *sublayer) {
    qd_mat all = batch->cache;
    return qd_mat_of(qd_mat_at(all, 0, all.rows * sublayer->cache_first), all.type, all.rows,
                     sublayer->cache_width);
}

/* For a sublayer that keeps so many values of each sequence, from `first` on among its own. */
static inline qd_scan qd_batch_scan(const qd_batch *batch, const qd_sublayer *sublayer,
                                    int64_t first, int64_t count) {
    return (qd_scan){batch->attention.spans, batch->attention.span_count,
                     batch->attention.most_queries,
                     qd_mat_cols(batch->memory, sublayer->memory_first + first, count)};
}

/* `spans` is on the host. */
qd_batch qd_batch_of_spans(qd_rope *rope, const qd_span *spans, int32_t count);
/* Reads only the sequences' lengths. */
qd_batch qd_batch_of(qd_rope *rope, const qd_sequences *sequences);
