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
    qd_rope_reserve(&model->rope, qd_sequences_longest(sequences) + room);
    return cache;
}

void qd_prefix_cache_free(qd_prefix_cache *cache) {
    free(cache->starts);
    free(cache->known);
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
        *known = qd_mask_first_query(model->arch->mask, length - 1, length);
    }
    qd_mat hidden = qd_scratch(device, device->work, count, model->arch->width);
    QD_TURN (device, &cache->turns, qd_rough_size(qd_sequences_rows(&fresh)))
        qd_model_extend(model, hidden, cache->values,
                        (qd_extension){spans, states->count, fresh.tokens}, local);
    qd_sequences_free(&fresh);
    return hidden;
}
