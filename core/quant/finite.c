#include "core/quant/finite.h"

/* x - x is 0 unless x is infinite or NaN. */
static bool is_finite(qd_device *device, qd_mat states) {
    qd_mark mark = qd_scratch_mark(device);
    float *loss = qd_arena_floats(&device->scratch, 1), found = 0;
    device->ops->loss(loss, (qd_mat){0}, states, states, NULL);
    qd_device_read(device, &found, loss, sizeof found);
    qd_scratch_rewind(device, mark);
    return found == 0;
}

/* The first sample whose states are not finite, or -1. */
static int32_t first_broken(const qd_stream *stream, qd_states states) {
    const qd_sequences *samples = stream->samples;
    int32_t broken = -1;
    for (qd_pass pass = {0}; qd_stream_next(stream, &pass);) {
        qd_mat state = qd_pass_open(&pass, states);
        if (broken >= 0 || is_finite(stream->device, state))
            continue;
        broken = pass.next - pass.batch.attention.span_count;
        while (is_finite(stream->device, qd_mat_rows(state, samples->starts[broken] - pass.first,
                                                     qd_sequence_length(samples, broken))))
            broken++;
    }
    return broken;
}

bool qd_check_finite(const qd_stream *stream, qd_states output, const qd_block_spec *block,
                     qd_error *err) {
    int32_t sample = output.rows.data ? first_broken(stream, output) : -1;
    return sample < 0 ||
           qd_fail(err, QD_INVALID,
                   "The output of layer %d is not finite on calibration sample %d. Check that the "
                   "checkpoint itself runs. The layers before it are kept.",
                   block->first_layer + block->layer_count - 1, sample);
}
