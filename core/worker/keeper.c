#include "core/worker/keeper.h"

#include <assert.h>
#include <unistd.h>

#include "core/base/claim.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/experts.h"
#include "core/export/artifact.h"
#include "core/worker/diagnostics.h"
#include "core/worker/progress.h"

struct qd_keeper {
    qd_worker *w;
    const qd_arch *arch;
    const char *shard_folder;
    int32_t parts;
    json_t *listings;
    qd_progress progress;
    int claims;      /* on blocks */
    json_t *passing; /* of each block that has been added */
    qd_thread writer;
    qd_passed_block block; /* the writer's */
    bool failed;
    pthread_mutex_t lock; /* for `published`, and the worker's events */
    int32_t published;    /* blocks that the diagnostics have */
};

qd_keeper *qd_keeper_new(qd_worker *w, const qd_arch *arch, const char *shard_folder, int32_t parts,
                         json_t *listings) {
    QD_AUTOFREE char *claims = qd_worker_path(w, "work/claims");
    qd_keeper *k = QD_NEW(qd_keeper, 1);
    *k = (qd_keeper){.w = w,
                     .arch = arch,
                     .shard_folder = shard_folder,
                     .parts = parts,
                     .listings = listings,
                     .passing = json_array()};
    k->progress = qd_worker_begin(w, QD_PART_CALIBRATE);
    k->claims = qd_claims_open(claims);
    pthread_mutex_init(&k->lock, NULL);
    return k;
}

void qd_keeper_free(qd_keeper *keeper) {
    qd_thread_wait(&keeper->writer);
    pthread_mutex_destroy(&keeper->lock);
    close(keeper->claims);
    json_decref(keeper->passing);
    free(keeper);
}

static bool is_made(const qd_keeper *k, int32_t index) {
    QD_AUTOFREE char *shard = qd_shard_path(k->shard_folder, k->arch, index);
    return qd_path_exists(shard);
}

/* `parts` are those of block `index`. They count only once all before it are durable. */
static void report_parts(qd_keeper *k, int32_t index, int64_t parts) {
    pthread_mutex_lock(&k->lock);
    qd_progress_report(k->progress,
                       (int64_t)k->published * k->parts + (index == k->published ? parts : 0),
                       (int64_t)k->arch->block_count * k->parts);
    pthread_mutex_unlock(&k->lock);
}

void qd_keeper_report(qd_keeper *keeper, int32_t index, int64_t done, int64_t total) {
    report_parts(keeper, index, QD_MIN(done * keeper->parts / total, keeper->parts - 1));
}

bool qd_keeper_claim(qd_keeper *keeper, int32_t index) {
    if (!qd_claim_try(keeper->claims, index))
        return false;
    if (is_made(keeper, index)) {
        qd_claim_release(keeper->claims, index);
        return false;
    }
    /* A writer will report, and would be dropped for following this too closely. */
    if (!keeper->writer.started)
        report_parts(keeper, index, 0);
    return true;
}

/* Adds to the diagnostics the blocks that have been passed and are made, in their order. */
static bool publish(qd_keeper *k) {
    json_t *layers = qd_worker_layers(k->w, k->arch);
    int32_t next = k->published;
    for (; (size_t)next < json_array_size(k->passing) && is_made(k, next); next++) {
        QD_AUTOFREE char *path = qd_block_report_path(k->w->folder, next);
        json_t *report = json_array_get(layers, (size_t)next);
        if (json_object_update_new(report, qd_json_load(path, 0, k->w->err)) != 0)
            return false;
        json_object_update(report, json_array_get(k->passing, (size_t)next));
    }
    pthread_mutex_lock(&k->lock);
    k->published = next;
    bool ok = qd_worker_publish(k->w, qd_experts_part(layers));
    pthread_mutex_unlock(&k->lock);
    return ok;
}

/* A block's report is saved before its shard, so a shard on disk means that both are. */
static void *write_block(void *context) {
    qd_keeper *k = context;
    qd_error *err = k->w->err;
    qd_passed_block block = k->block;
    QD_AUTOFREE char *report_path = qd_block_report_path(k->w->folder, block.index);
    QD_AUTOFREE char *path = qd_shard_path(k->shard_folder, k->arch, block.index);
    bool ok =
        qd_json_save(report_path, block.report, err) && qd_shard_write(block.shard, path, err);
    qd_claim_release(k->claims, block.index);
    qd_shard_free(block.shard);
    json_decref(block.report);
    ok = ok && publish(k);
    if (ok)
        report_parts(k, block.index, 0);
    k->failed = !ok || (k->listings && json_object_set_new(k->listings, qd_path_name(path),
                                                           qd_file_listing(path, err)) != 0);
    return NULL;
}

void qd_keeper_add(qd_keeper *keeper, qd_passed_block block) {
    assert(!keeper->writer.started);
    if ((size_t)block.index < json_array_size(keeper->passing)) /* in an earlier sweep */
        json_decref(block.passing);
    else
        json_array_append_new(keeper->passing, block.passing);
    keeper->block = block;
    if (block.shard)
        qd_thread_start(&keeper->writer, write_block, keeper);
    else
        keeper->failed = !publish(keeper);
}

bool qd_keeper_wait(qd_keeper *keeper) {
    qd_thread_wait(&keeper->writer);
    return !keeper->failed;
}

bool qd_keeper_collect(qd_keeper *keeper) {
    if (!qd_keeper_wait(keeper))
        return false;
    for (int32_t index = keeper->published; index < keeper->arch->block_count; index++) {
        qd_claim_wait(keeper->claims, index);
        qd_claim_release(keeper->claims, index);
    }
    return qd_keeper_is_complete(keeper) || publish(keeper);
}

bool qd_keeper_is_complete(const qd_keeper *keeper) {
    return keeper->published == keeper->arch->block_count;
}
