/* Rounds the embedding and the head, which lie outside every block. */
#pragma once

#include "core/quant/recipe.h"
#include "core/quant/stream.h"

/* Of the head's inputs. It is absent where `sums` is NULL, which the caller frees. */
typedef struct {
    float *sums;   /* on the host: width x width, in the upper triangle */
    double tokens; /* as many of equal weight */
} qd_head_hessian;

/* From a stream that has been through every block. Absent unless the recipe has a use for it. */
qd_head_hessian qd_head_hessian_of(const qd_stream *stream, const qd_weights *weights,
                                   const qd_recipe *recipe);

/* A block whose `linears` has those of the two that have a grid, packed. */
qd_block *qd_round_tables(qd_device *device, const qd_weights *weights, const qd_recipe *recipe,
                          qd_head_hessian hessian);
