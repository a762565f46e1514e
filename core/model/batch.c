#include "core/model/batch.h"

#include "core/base/memory.h"

int32_t *qd_sequences_add(qd_sequences *s, int32_t length) {
    int32_t start = qd_sequences_rows(s);
    s->tokens = qd_grow(s->tokens, &s->token_capacity, (size_t)start + (size_t)length, 4);
    s->starts = qd_grow(s->starts, &s->start_capacity, (size_t)s->count + 2, 4);
    s->starts[s->count] = start;
    s->starts[++s->count] = start + length;
    return s->tokens + start;
}

void qd_sequences_add_copy(qd_sequences *sequences, const int32_t *tokens, int32_t length) {
    int32_t *copy = qd_sequences_add(sequences, length);
    for (int32_t i = 0; i < length; i++)
        copy[i] = tokens[i];
}

qd_digest qd_sequences_digest(const qd_sequences *sequences) {
    qd_hasher *hasher = qd_hasher_new();
    qd_hasher_add(hasher, sequences->starts,
                  sequences->count ? ((size_t)sequences->count + 1) * 4 : 0);
    qd_hasher_add(hasher, sequences->tokens, (size_t)qd_sequences_rows(sequences) * 4);
    return qd_hasher_finish(hasher);
}

void qd_sequences_free(qd_sequences *sequences) {
    free(sequences->tokens);
    free(sequences->starts);
    free(sequences->signals);
    *sequences = (qd_sequences){0};
}

int32_t qd_sequences_longest(const qd_sequences *sequences) {
    int32_t longest = 0;
    for (int32_t i = 0; i < sequences->count; i++)
        longest = QD_MAX(longest, qd_sequence_length(sequences, i));
    return longest;
}

int32_t qd_pass_rows(const qd_arch *arch) {
    return QD_MIN(QD_MAX(8 * arch->width, 1024), 8192);
}

qd_sequences qd_sequences_pass(const qd_sequences *sequences, int32_t first, const qd_arch *arch) {
    qd_sequences view = {sequences->tokens, sequences->starts + first, 1};
    while (first + view.count < sequences->count &&
           view.starts[view.count + 1] - view.starts[0] <= qd_pass_rows(arch))
        view.count++;
    return view;
}

int32_t qd_canvas_count(const qd_sequences *prompts, int32_t first, int32_t window,
                        const qd_arch *arch) {
    int32_t count = 1;
    while (first + count < prompts->count && prompts->starts[first + count + 1] -
                                                     prompts->starts[first] +
                                                     (int64_t)(count + 1) * window <=
                                                 qd_pass_rows(arch))
        count++;
    return count;
}

void qd_canvas_copy_windows(int32_t *windows, const qd_sequences *canvas, int32_t window) {
    for (int32_t i = 1; i <= canvas->count; i++, windows += window)
        memcpy(windows, canvas->tokens + canvas->starts[i] - window, (size_t)window * 4);
}

qd_sequences qd_sequences_canvas(const qd_sequences *prompts, int32_t first, int32_t window,
                                 const qd_arch *arch) {
    qd_sequences canvas = {0};
    int32_t end = first + qd_canvas_count(prompts, first, window, arch);
    for (int32_t i = first; i < end; i++) {
        int32_t length = qd_sequence_length(prompts, i), whole = length + window;
        int32_t *tokens = qd_sequences_add(&canvas, whole);
        for (int32_t j = 0; j < whole; j++)
            tokens[j] = j < length ? prompts->tokens[prompts->starts[i] + j] : arch->mask_token;
    }
    return canvas;
}

/* Angles are rounded to fp32, as in the code that the models were trained with. */
static qd_mat table_of(qd_arena *arena, const qd_rope_spec *spec, int64_t positions) {
    int64_t width = spec->width, half = width / 2;
    QD_AUTOFREE float *values = QD_NEW(float, positions *width);
    for (int64_t j = 0; j < half && !arena->device->count; j++) {
        for (int64_t position = 0; position < positions; position++) {
            float angle = (float)position * spec->frequencies[j];
            values[position * width + j] = spec->gain * cosf(angle);
            values[position * width + half + j] = spec->gain * sinf(angle);
        }
    }
    qd_mat table = qd_arena_mat(arena, QD_F32, positions, width);
    arena->device->ops->upload(table, values, QD_F32);
    return table;
}

void qd_rope_reserve(qd_rope *rope, int64_t positions) {
    if (positions <= rope->tables[0].rows)
        return;
    qd_arena_free(&rope->arena);
    for (int32_t i = 0; i < rope->arch->rope_count; i++)
        rope->tables[i] = table_of(&rope->arena, &rope->arch->ropes[i], 2 * positions);
}

static const int32_t *canvas_picks(const qd_batch *batch, const qd_span *spans) {
    QD_AUTOFREE int32_t *picks = QD_NEW(int32_t, batch->rows);
    for (const qd_span *span = spans; span < spans + batch->attention.span_count; span++)
        for (int32_t i = 0; i < span->queries; i++)
            picks[span->first_query + i] =
                span->first_query + i +
                (span->queries - i <= batch->arch->mask.block ? (int32_t)batch->rows : 0);
    return qd_arena_copy(&batch->device->scratch, picks, (size_t)batch->rows * 4);
}

qd_batch qd_batch_of_spans(qd_rope *rope, const qd_span *spans, int32_t count) {
    qd_device *device = rope->arena.device;
    qd_attention attention = {.span_count = count};
    size_t rows = (size_t)spans[count - 1].first_query + (size_t)spans[count - 1].queries;
    QD_AUTOFREE int32_t *positions = QD_NEW(int32_t, rows);
    for (const qd_span *span = spans; span < spans + count; span++) {
        attention.most_queries = QD_MAX(attention.most_queries, span->queries);
        attention.most_keys = QD_MAX(attention.most_keys, span->keys);
        for (int32_t i = 0; i < span->queries; i++)
            positions[span->first_query + i] = span->keys - span->queries + i;
    }
    qd_rope_reserve(rope, attention.most_keys);
    attention.spans = qd_arena_copy(&device->scratch, spans, (size_t)count * sizeof *spans);
    qd_batch batch = {.device = device,
                      .arch = rope->arch,
                      .positions = qd_arena_copy(&device->scratch, positions, rows * 4),
                      .attention = attention,
                      .rows = (int64_t)rows};
    if (qd_refines_canvas(batch.arch))
        batch.canvas_picks = canvas_picks(&batch, spans);
    memcpy(batch.ropes, rope->tables, sizeof batch.ropes);
    return batch;
}

qd_batch qd_batch_of(qd_rope *rope, const qd_sequences *sequences) {
    QD_AUTOFREE qd_span *spans = QD_NEW(qd_span, sequences->count);
    for (int32_t i = 0; i < sequences->count; i++) {
        int32_t first = sequences->starts[i] - sequences->starts[0];
        int32_t length = qd_sequence_length(sequences, i);
        spans[i] = (qd_span){first, length, first, length};
    }
    return qd_batch_of_spans(rope, spans, sequences->count);
}
