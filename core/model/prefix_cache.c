#include "core/model/prefix_cache.h"

#include <assert.h>

#include "core/base/memory.h"

qd_prefix_cache qd_prefix_cache_new(qd_model *model, const qd_sequences *sequences, int32_t room) {
    qd_prefix_cache cache = {.model = model};
    if (!qd_decodes_in_blocks(model->arch))
        return cache;
    cache.starts = QD_NEW(int32_t, sequences->count + 1);
    cache.known = QD_NEW(int32_t, sequences->count);
    for (int32_t i = 0; i < sequences->count; i++)
        cache.starts[i + 1] = cache.starts[i] + qd_sequence_length(sequences, i) + room;
    cache.values = qd_scratch(model->device, model->device->work, cache.starts[sequences->count],
                              model->arch->cache_width);
    if (qd_refines_canvas(model->arch)) {
        cache.signals = qd_scratch(model->device, QD_F32, cache.values.rows, model->arch->width);
        model->device->ops->zero(cache.signals);
    }
    qd_rope_reserve(&model->rope, qd_sequences_longest(sequences) + room);
    return cache;
}

void qd_prefix_cache_free(qd_prefix_cache *cache) {
    free(cache->starts);
    free(cache->known);
}

qd_mat qd_canvas_signals(const qd_prefix_cache *cache, int32_t member) {
    return qd_mat_rows(cache->signals, cache->starts[member] + cache->known[member],
                       cache->model->arch->mask.block);
}

/* A row for each query. Absent for a model that has none. */
static qd_mat signals_of(const qd_prefix_cache *cache, const qd_span *spans, int32_t count) {
    if (!cache->signals.data)
        return cache->signals;
    qd_device *device = cache->model->device;
    qd_mat rows =
        qd_scratch(device, QD_F32, spans[count - 1].first_query + spans[count - 1].queries,
                   cache->signals.cols);
    for (const qd_span *s = spans; s < spans + count; s++)
        device->ops->copy(
            qd_mat_rows(rows, s->first_query, s->queries),
            qd_mat_rows(cache->signals, s->first_key + s->keys - s->queries, s->queries));
    return rows;
}

qd_mat qd_cached_hidden(qd_prefix_cache *cache, const qd_sequences *states, const int32_t *members,
                        const int32_t *rows, int32_t count) {
    qd_model *model = cache->model;
    if (!qd_decodes_in_blocks(model->arch))
        return qd_model_hidden(model, states, rows, count);
    qd_device *device = model->device;
    QD_AUTOFREE qd_span *spans = QD_NEW(qd_span, states->count);
    QD_AUTOFREE int32_t *local = QD_NEW(int32_t, count);
    qd_sequences fresh = {0};
    for (int32_t i = 0, done = 0; i < states->count; i++) {
        int32_t length = qd_sequence_length(states, i), *known = &cache->known[members[i]];
        int32_t first = states->starts[i] + *known;
        spans[i] = (qd_span){qd_sequences_rows(&fresh), length - *known, cache->starts[members[i]],
                             length};
        qd_sequences_add_copy(&fresh, states->tokens + first, spans[i].queries);
        for (; done < count && rows[done] < states->starts[i + 1]; done++) {
            assert(rows[done] >= first);
            local[done] = spans[i].first_query + rows[done] - first;
        }
        *known = qd_block_start(model->arch->mask, length - 1, length);
    }
    qd_mat hidden = qd_scratch(device, device->work, count, model->arch->width);
    QD_TURN (device, &cache->turns, qd_rough_size(qd_sequences_rows(&fresh)))
        qd_model_extend(model, hidden, cache->values,
                        (qd_extension){spans, states->count, fresh.tokens,
                                       .signals = signals_of(cache, spans, states->count)},
                        local);
    qd_sequences_free(&fresh);
    return hidden;
}
