/* Calibration samples on their way through a model: their states at one depth. */
#pragma once

#include "core/model/layer.h"

typedef struct {
    qd_device *device;
    const qd_sequences *samples;
    qd_rope *rope;
    /* One row per token of the samples. */
    qd_mat input;         /* what the block that is being quantized is fed */
    qd_mat target;        /* the teacher's output of that block; absent if no step needs it */
    qd_mat teacher_input; /* of that block; only for the correction */
    qd_mat weights;       /* one column; absent where all tokens weigh the same */
    bool one_pass;        /* gathering statistics also takes `input` on through the block */
} qd_stream;

/* One pass's worth of the samples. */
typedef struct {
    qd_batch batch;
    int64_t first, rows;
    int32_t next; /* sample */
    qd_mark mark;
} qd_pass;

/* For `for (qd_pass pass = {0}; qd_stream_next(stream, &pass);)`. Each turn gets its scratch back.
 */
bool qd_stream_next(const qd_stream *stream, qd_pass *pass);

static inline qd_mat qd_pass_of(const qd_pass *pass, qd_mat states) {
    return qd_mat_rows(states, pass->first, pass->rows);
}

/* The pass's rows of `states`, copied to scratch. */
qd_mat qd_pass_copy(const qd_pass *pass, qd_mat states);

/* Takes `states` through a block. */
void qd_stream_advance(const qd_stream *stream, qd_mat states, const qd_block *block);
