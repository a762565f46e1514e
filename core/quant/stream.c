#include "core/quant/stream.h"

#include "core/model/model.h"
#include "kernels/math/random.h"

static uint64_t key_of(const qd_sequences *part) {
    return qd_key(qd_key((uint64_t)part->count, (uint64_t)qd_sequences_rows(part)),
                  (uint64_t)qd_sequences_longest(part));
}

bool qd_stream_next(const qd_stream *stream, qd_pass *pass) {
    if (pass->next) {
        qd_scratch_rewind(stream->device, pass->mark);
        qd_turn_end(stream->device, &pass->turns);
    }
    qd_sequences part;
    do {
        if (pass->next == stream->samples->count)
            return false;
        part = qd_sequences_pass(stream->samples, pass->next, stream->rope->arch);
        pass->next += part.count;
    } while (!qd_turn_begin(stream->device, &pass->turns, key_of(&part)));
    pass->mark = qd_scratch_mark(stream->device);
    pass->batch = qd_batch_of(stream->rope, &part);
    pass->first = part.starts[0];
    pass->rows = qd_sequences_rows(&part);
    return true;
}

qd_mat qd_pass_open(const qd_pass *pass, qd_states states) {
    return qd_states_open(pass->batch.device, states, pass->first, pass->rows);
}

void qd_pass_write(const qd_pass *pass, qd_states states, qd_mat from) {
    qd_states_write(pass->batch.device, states, pass->first, from);
}

qd_mat qd_pass_embed(const qd_pass *pass, const qd_stream *stream, const qd_weights *weights,
                     qd_states states) {
    const qd_sequences *samples = stream->samples;
    qd_mat state = qd_pass_open(pass, states), signals = {0};
    if (samples->signals) {
        signals = qd_scratch(stream->device, QD_F32, pass->rows, weights->arch.width);
        stream->device->ops->upload(signals, samples->signals + pass->first * signals.cols, QD_F32);
    }
    qd_embed(&pass->batch, weights, state, samples->tokens + pass->first, signals);
    qd_pass_write(pass, states, state);
    return state;
}

qd_mat qd_pass_copy(const qd_pass *pass, qd_states states) {
    qd_mat copy = qd_scratch(pass->batch.device, QD_F32, pass->rows, states.rows.cols);
    qd_states_read(pass->batch.device, copy, states, pass->first);
    return copy;
}

void qd_stream_copy(const qd_stream *stream, qd_states to, qd_states from) {
    for (qd_pass pass = {0}; qd_stream_next(stream, &pass);)
        qd_pass_write(&pass, to, qd_pass_open(&pass, from));
}

void qd_stream_advance(const qd_stream *stream, qd_states states, const qd_block *block,
                       int32_t *passed, int32_t end) {
    for (qd_pass pass = {0}; *passed < end && qd_stream_next(stream, &pass);) {
        qd_mat state = qd_pass_open(&pass, states);
        qd_block_forward(block, &pass.batch, state, (qd_run){.first = *passed, .end = end});
        qd_pass_write(&pass, states, state);
    }
    *passed = end;
}
