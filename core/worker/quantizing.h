/* What the steps of a `quantize` job share. */
#pragma once

#include "core/checkpoint/checkpoint.h"
#include "core/quant/tables.h"
#include "core/worker/worker.h"

typedef struct {
    qd_worker *w;
    qd_checkpoint *source;
    qd_weights *weights; /* the source's, or their rotated view */
    qd_recipe recipe;
    char *folder, *shard_folder; /* see qd_export */
    qd_sequences samples;
    float *token_weights; /* one for each token of the samples, or NULL if all count alike */
    json_t *prices;       /* see qd_prices; NULL unless they chose the grids */
    qd_head_hessian head;
    json_t *listings; /* see qd_export; NULL where shards are not the artifact's */
} qd_quantizing;
