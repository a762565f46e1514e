/* The steps that methods are made of. The driver takes each block through those that a recipe asks
 * for, in the order of the table in recipe.c. docs/extending.md says how to add one. */
#pragma once

#include "core/base/progress.h"
#include "core/quant/recipe.h"
#include "core/quant/stream.h"

typedef struct {
    const qd_recipe *recipe;
    qd_stream *stream;
    qd_targets targets;
    const qd_block *teacher; /* an untouched copy; NULL unless a step needs the teacher's states */
    json_t *report;          /* the block's diagnostics */
    qd_progress progress;
    qd_error *err;
} qd_block_work;

typedef struct {
    /* QD_RUNS and what else holds of it under this recipe, or 0 if it takes no part. */
    unsigned (*traits)(const qd_recipe *);
    /* Optional: refuses a model that it would be wrong for. */
    bool (*check)(const qd_recipe *, const qd_arch *, qd_error *);
    /* Optional: a view of the source, for a change to the whole model that comes before all. */
    qd_weights *(*view)(const qd_weights *source, qd_device *, const qd_recipe *);
    bool (*run)(const qd_block_work *); /* NULL where the view is all */
    bool in_groups; /* it can run while pools are away. They are brought in for any other step */
    /* Optional: the change to the request that makes it hold less memory. */
    const char *(*advice)(const qd_block_work *);
} qd_step;

extern const qd_step *const qd_steps[]; /* NULL after the last */

#define QD_EACH_STEP(step, recipe)                                                                 \
    for (const qd_step *const *entry_ = qd_steps, *(step) = *entry_; step; (step) = *++entry_)     \
        if ((step)->traits(recipe))
