#include "core/worker/finish_samples.h"

#include "core/base/file.h"
#include "core/base/memory.h"
#include "core/model/complete.h"
#include "core/worker/cache.h"
#include "kernels/math/random.h"

static int by_given(const void *left, const void *right, void *context) {
    const int32_t *given = context, a = *(const int32_t *)left, b = *(const int32_t *)right;
    return given[a] != given[b] ? given[a] - given[b] : a - b;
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
        json_object_set_new(w->result, "samples_reused", json_integer(drafts->count));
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

bool qd_worker_finish_samples(qd_worker *w, qd_sequences *samples, const int32_t *given,
                              const qd_weights *teacher) {
    QD_AUTOFREE int32_t *places = QD_NEW(int32_t, samples->count);
    int32_t count = 0, length = w->options.calibration.text.length;
    for (int32_t i = 0; i < samples->count; i++)
        if (given[i] < qd_sequence_length(samples, i))
            places[count++] = i;
    if (!count)
        return true;
    qsort_r(places, (size_t)count, sizeof *places, by_given, (void *)given);
    QD_AUTOFREE int32_t *tokens = QD_NEW(int32_t, (size_t)count * (size_t)length);
    QD_AUTOFREE int32_t *sorted = QD_NEW(int32_t, count);
    for (int64_t i = 0; i < count; i++) {
        sorted[i] = given[places[i]];
        memcpy(tokens + i * length, samples->tokens + samples->starts[places[i]],
               (size_t)sorted[i] * sizeof *tokens);
    }
    /* The key is apart from those of the prompts that an evaluation decodes. */
    qd_drafts drafts = {
        .tokens = tokens,
        .given = sorted,
        .count = count,
        .length = length,
        .key = qd_key(qd_key((uint64_t)w->options.seed, QD_SEED_DECODING), UINT64_MAX)};
    bool ok = finish(w, &drafts, teacher);
    for (int64_t i = 0; ok && i < count; i++)
        memcpy(samples->tokens + samples->starts[places[i]], tokens + i * length,
               (size_t)length * sizeof *tokens);
    return ok;
}
