#include "core/quant/stream.h"

bool qd_stream_next(const qd_stream *stream, qd_pass *pass) {
    if (pass->next)
        qd_scratch_rewind(stream->device, pass->mark);
    if (pass->next == stream->samples->count)
        return false;
    qd_sequences part = qd_sequences_pass(stream->samples, pass->next, stream->rope->arch);
    pass->mark = qd_scratch_mark(stream->device);
    pass->batch = qd_batch_of(stream->rope, &part);
    pass->first = part.starts[0];
    pass->rows = qd_sequences_rows(&part);
    pass->next += part.count;
    return true;
}

qd_mat qd_pass_copy(const qd_pass *pass, qd_mat states) {
    return qd_duplicate(pass->batch.device, qd_pass_of(pass, states), states.type);
}

void qd_stream_advance(const qd_stream *stream, qd_mat states, const qd_block *block) {
    for (qd_pass pass = {0}; qd_stream_next(stream, &pass);)
        qd_block_forward(block, &pass.batch, qd_pass_of(&pass, states), (qd_run){0});
}
