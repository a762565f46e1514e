/* Calibration samples on their way through a model: their states at one depth. */
#pragma once

#include "core/device/turns.h"
#include "core/model/sublayer.h"
#include "core/quant/states.h"

typedef struct {
    qd_device *device;
    const qd_sequences *samples;
    qd_rope *rope;
    /* One row per token of the samples. */
    qd_states input;         /* what the block that is being quantized is fed */
    qd_states target;        /* the teacher's output of that block; absent if no step needs it */
    qd_states teacher_input; /* of that block; only for the correction */
    qd_mat weights;          /* one column; absent where all tokens weigh the same */
    /* The block's sublayers that `input` and `teacher_input` have already been taken through. */
    int32_t passed, teacher_passed;
    int64_t statistics_bytes; /* that one pass may gather */
} qd_stream;

/* One pass's worth of the samples. */
typedef struct {
    qd_batch batch;
    int64_t first, rows;
    int32_t next; /* sample */
    qd_mark mark;
    qd_turns turns;
} qd_pass;

/* For `for (qd_pass pass = {0}; qd_stream_next(stream, &pass);)`. Each turn gets its scratch back.
 */
bool qd_stream_next(const qd_stream *stream, qd_pass *pass);

/* The pass's rows of stream->weights. */
static inline qd_mat qd_pass_weights(const qd_pass *pass, const qd_stream *stream) {
    return qd_mat_rows(stream->weights, pass->first, pass->rows);
}

/* qd_states_open and qd_states_write, for the pass's rows. */
qd_mat qd_pass_open(const qd_pass *pass, qd_states states);
void qd_pass_write(const qd_pass *pass, qd_states states, qd_mat from);
/* Writes the pass's rows of `states` with what they enter the model with, and returns those. */
qd_mat qd_pass_embed(const qd_pass *pass, const qd_stream *stream, const qd_weights *weights,
                     qd_states states);
/* Always a copy, in scratch. */
qd_mat qd_pass_copy(const qd_pass *pass, qd_states states);

void qd_stream_copy(const qd_stream *stream, qd_states to, qd_states from);
/* Takes `states` through a block's sublayers from *passed up to `end`, and sets *passed to that. */
void qd_stream_advance(const qd_stream *stream, qd_states states, const qd_block *block,
                       int32_t *passed, int32_t end);
