/* A job's finished work, as safetensors: one shard for everything outside the blocks, and one for
 * each block. They lie in the job's work folder, where a later pass may replace one, and a format
 * makes its files from them at the end. docs/artifacts.md describes their bytes. */
#pragma once

#include "core/checkpoint/checkpoint.h"
#include "core/model/block.h"

enum { QD_OUTER_SHARD = -1 }; /* in place of a block's index */

/* The caller frees it. */
char *qd_shard_path(const char *folder, const qd_arch *arch, int32_t index);

/* One in host memory. It needs no device, so any thread can write it. */
typedef struct qd_shard qd_shard;

/* Of a block's packed linears and edited tensors. The rest comes from `weights`: the source's own,
 * whose tensors are copied, or a view that changes them. */
qd_shard *qd_shard_new(const qd_checkpoint *source, const qd_weights *weights,
                       const qd_block *block);
/* Accepts NULL. */
void qd_shard_free(qd_shard *shard);
bool qd_shard_write(const qd_shard *shard, const char *path, qd_error *err);
/* The block that qd_shard_load will give, once it is written. It borrows the shard. */
qd_block *qd_shard_block(const qd_shard *shard, int32_t index);

/* Maps the shards from `first` up to `end`. Close only its `tensors`, even on failure. */
bool qd_shards_open(qd_checkpoint *shards, const char *folder, const qd_checkpoint *source,
                    int32_t first, int32_t end, qd_error *err);

/* Reads one written block back, before the rest of the artifact exists. */
qd_block *qd_shard_load(qd_device *device, const char *folder, const qd_checkpoint *source,
                        int32_t index, qd_error *err);

/* Lets a checkpoint that is made of such shards read its packed linears. */
void qd_shards_recognize(qd_checkpoint *shards);
