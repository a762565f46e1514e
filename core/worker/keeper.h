/* Keeps a quantize job's finished blocks. Each is written on a thread while the next is made, and
 * only then shows in the diagnostics and the progress.
 *
 * From qd_keeper_add until qd_keeper_wait, that thread has the worker's diagnostics, events and
 * error to itself, but for qd_keeper_report. */
#pragma once

#include "core/export/shards.h"
#include "core/worker/worker.h"

typedef struct qd_keeper qd_keeper;

/* A block that the samples have been through. */
typedef struct {
    int32_t index;
    qd_shard *shard; /* NULL unless it was made just now */
    json_t *report;  /* of making it; NULL with the shard */
    json_t *passing; /* what its diagnostics gain from the samples' passing */
} qd_passed_block;

/* In the progress, a block counts as `parts`. Unless it is NULL, `listings` gains qd_file_listing
 * of each shard that is written, by its path. */
qd_keeper *qd_keeper_new(qd_worker *w, const qd_arch *arch, const char *shard_folder, int32_t parts,
                         json_t *listings);
void qd_keeper_free(qd_keeper *keeper);

/* True if the block is this device's to make: it is not on disk, and no other device has it. The
 * claim lasts until its shard is durable, or the keeper is freed. */
bool qd_keeper_claim(qd_keeper *keeper, int32_t index);
/* Reports how far the making of a block has come. */
void qd_keeper_report(qd_keeper *keeper, int32_t index, int64_t done, int64_t total);
/* Takes all that the block holds. Call qd_keeper_wait first. */
void qd_keeper_add(qd_keeper *keeper, qd_passed_block block);
/* Waits for the block that is being written. False if keeping any has failed. */
bool qd_keeper_wait(qd_keeper *keeper);
/* After every block has been added: waits for those that other devices have, too. */
bool qd_keeper_collect(qd_keeper *keeper);
/* Whether it has them all. If a helper died, it may not. */
bool qd_keeper_is_complete(const qd_keeper *keeper);
