#include "core/eval/layers.h"

#include "core/base/json.h"

json_t *qd_layer_errors(qd_model *teacher, qd_model *quantized, const qd_sequences *sequences) {
    enum { CARRIED, OWN, NOTHING, COMPARED };
    qd_device *device = teacher->device;
    const qd_ops *ops = device->ops;
    qd_sequences pass = qd_sequences_pass(sequences, 0, teacher->arch);
    qd_mark mark = qd_scratch_mark(device);
    qd_batch batch = qd_batch_of(&teacher->rope, &pass);
    int64_t rows = qd_sequences_rows(&pass), width = teacher->arch->width;
    qd_mat exact = qd_scratch(device, QD_F32, rows, width), states[COMPARED];
    for (int i = 0; i < COMPARED; i++)
        states[i] = qd_scratch(device, QD_F32, rows, width);
    float *losses = qd_arena_floats(&device->scratch, COMPARED), found[COMPARED];
    qd_embed(device, teacher->weights, exact, pass.tokens);
    qd_embed(device, quantized->weights, states[CARRIED], pass.tokens);
    ops->zero(states[NOTHING]);
    json_t *errors = json_array();
    for (int32_t block = 0; block < qd_block_count(teacher->arch); block++) {
        ops->copy(states[OWN], exact);
        qd_model_run_block(teacher, block, &batch, exact);
        qd_model_run_block(quantized, block, &batch, states[CARRIED]);
        qd_model_run_block(quantized, block, &batch, states[OWN]);
        for (int i = 0; i < COMPARED; i++)
            ops->loss(&losses[i], (qd_mat){0}, states[i], exact, NULL);
        qd_device_read(device, found, losses, sizeof found);
        json_array_append_new(errors,
                              json_pack("{s:o, s:o}", "error",
                                        qd_json_number(found[CARRIED] / found[NOTHING]),
                                        "own_error", qd_json_number(found[OWN] / found[NOTHING])));
    }
    qd_scratch_rewind(device, mark);
    return errors;
}
