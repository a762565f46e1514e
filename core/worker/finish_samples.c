#include "core/worker/finish_samples.h"

#include "core/base/file.h"
#include "core/base/memory.h"
#include "core/model/complete.h"
#include "core/worker/cache.h"
#include "kernels/math/random.h"

static int by_given(const void *left, const void *right) {
    const qd_gap *a = left, *b = right;
    return a->given != b->given ? a->given - b->given : a->start - b->start;
}

static size_t draft_bytes(const qd_drafts *drafts) {
    return (size_t)drafts->count * (size_t)drafts->length * sizeof *drafts->tokens;
}

/* A file that is damaged counts as absent. */
static bool load(const qd_drafts *drafts, const char *path, int32_t vocabulary) {
    qd_mapping file;
    if (!qd_mapping_open(&file, path, &(qd_error){0}))
        return false;
    const uint32_t *ids = (const void *)file.bytes;
    bool sound = file.size == draft_bytes(drafts);
    for (size_t i = 0; sound && i < file.size / sizeof *ids; i++)
        sound = ids[i] < (uint32_t)vocabulary;
    if (sound)
        memcpy(drafts->tokens, ids, file.size);
    qd_mapping_close(&file);
    return sound;
}

static bool finish(qd_worker *w, const qd_drafts *drafts, const qd_weights *teacher) {
    qd_progress progress = qd_worker_begin(w, QD_PART_GENERATE);
    QD_AUTOFREE char *path = qd_worker_cache_path(
        w, "samples",
        json_pack("[o, I, s, s]", qd_worker_teacher_key(w), (json_int_t)w->options.seed,
                  qd_hash(drafts->tokens, draft_bytes(drafts)).hex,
                  qd_hash(drafts->given, (size_t)drafts->count * sizeof *drafts->given).hex));
    if (!path)
        return false;
    if (load(drafts, path, teacher->arch.vocabulary)) {
        json_object_set_new(w->result, "samples_reused", json_true());
        return true;
    }
    qd_model *model = qd_model_new(w->device, teacher, w->device->budget.weights);
    QD_AUTOFREE char *journal = qd_worker_journal(w, qd_path_name(path));
    (qd_is_autoregressive(&teacher->arch) ? qd_complete_drafts
                                          : qd_denoise_drafts)(drafts, model, journal, progress);
    qd_model_free(model);
    qd_arena_free(&w->device->scratch); /* calibration has no use for the cache's room */
    return !qd_worker_may_share(w) ||
           qd_file_write(path, drafts->tokens, draft_bytes(drafts), w->err);
}

bool qd_worker_finish_samples(qd_worker *w, qd_sequences *samples, qd_gaps gaps,
                              const qd_weights *teacher) {
    if (!gaps.count)
        return true;
    size_t count = (size_t)gaps.count;
    QD_AUTOFREE qd_gap *sorted = memcpy(QD_NEW(qd_gap, count), gaps.items, count * sizeof(qd_gap));
    qsort(sorted, count, sizeof *sorted, by_given);
    size_t length = 0;
    for (size_t i = 0; i < count; i++)
        length = QD_MAX(length, (size_t)sorted[i].length);
    QD_AUTOFREE int32_t *tokens = QD_NEW(int32_t, count * length);
    QD_AUTOFREE int32_t *given = QD_NEW(int32_t, count);
    for (size_t i = 0; i < count; i++) {
        given[i] = sorted[i].given;
        memcpy(tokens + i * length, samples->tokens + sorted[i].start,
               (size_t)given[i] * sizeof *tokens);
    }
    /* The key is apart from those of the prompts that an evaluation decodes. */
    qd_drafts drafts = {
        .tokens = tokens,
        .given = given,
        .count = gaps.count,
        .length = (int32_t)length,
        .key = qd_key(qd_key((uint64_t)w->options.seed, QD_SEED_DECODING), UINT64_MAX)};
    bool ok = finish(w, &drafts, teacher);
    for (size_t i = 0; ok && i < count; i++)
        memcpy(samples->tokens + sorted[i].start, tokens + i * length,
               (size_t)sorted[i].length * sizeof *tokens);
    return ok;
}
