#include "core/eval/layers.h"

#include "core/base/json.h"
#include "core/base/memory.h"

/* Runs a block, and returns the tokens that each of its routing layers gave each expert. */
static json_t *run_counting(qd_model *model, int32_t block, const qd_batch *batch, qd_mat state) {
    const qd_block_spec *spec = &model->arch->blocks[block];
    QD_AUTOFREE qd_tape *tapes = qd_tapes_new(spec);
    qd_mark mark = qd_scratch_mark(model->device);
    qd_model_run_block(model, block, batch, state, (qd_run){.tapes = tapes});
    qd_scratch_rewind(model->device, mark);
    json_t *layers = NULL;
    for (int32_t i = 0; i < spec->sublayer_count; i++) {
        if (!spec->sublayers[i].router)
            continue;
        layers = layers ? layers : json_array();
        const int32_t *offsets = tapes[i].routing.offsets;
        json_t *tokens = json_array();
        for (int32_t e = 0; e < model->arch->experts.count; e++)
            json_array_append_new(tokens, json_integer(offsets[e + 1] - offsets[e]));
        json_array_append_new(layers, tokens);
    }
    return layers;
}

json_t *qd_layer_errors(qd_model *teacher, qd_model *quantized, const qd_sequences *sequences,
                        int32_t tokens) {
    enum { CARRIED, OWN, NOTHING, COMPARED };
    qd_device *device = teacher->device;
    const qd_arch *arch = teacher->arch;
    const qd_ops *ops = device->ops;
    qd_sequences pass = qd_sequences_pass(sequences, 0, teacher->arch);
    while (pass.count > 1 && qd_sequences_rows(&pass) > tokens)
        pass.count--;
    qd_mark mark = qd_scratch_mark(device);
    qd_batch batch = qd_batch_of(&teacher->rope, &pass);
    int64_t rows = qd_sequences_rows(&pass), width = arch->state_width;
    qd_mat exact = qd_scratch(device, QD_F32, rows, width), states[COMPARED];
    for (int i = 0; i < COMPARED; i++)
        states[i] = qd_scratch(device, QD_F32, rows, width);
    float *losses = qd_arena_floats(&device->scratch, COMPARED), found[COMPARED] = {0};
    qd_embed(&batch, teacher->weights, exact, pass.tokens, (qd_mat){0});
    qd_embed(&batch, quantized->weights, states[CARRIED], pass.tokens, (qd_mat){0});
    ops->zero(states[NOTHING]);
    json_t *errors = json_array();
    for (int32_t block = 0; block < teacher->arch->block_count; block++) {
        ops->copy(states[OWN], exact);
        qd_model_run_block(teacher, block, &batch, exact, (qd_run){0});
        qd_model_run_block(quantized, block, &batch, states[OWN], (qd_run){0});
        json_t *routed = run_counting(quantized, block, &batch, states[CARRIED]);
        for (int i = 0; i < COMPARED; i++)
            ops->loss(&losses[i], (qd_mat){0}, qd_residual(arch, states[i]),
                      qd_residual(arch, exact), NULL);
        qd_device_read(device, found, losses, sizeof found);
        json_array_append_new(errors,
                              json_pack("{s:o*, s:o, s:o}", "expert_tokens", routed, "error",
                                        qd_json_number(found[CARRIED] / found[NOTHING]),
                                        "own_error", qd_json_number(found[OWN] / found[NOTHING])));
    }
    qd_scratch_rewind(device, mark);
    return errors;
}

double qd_linear_total(const json_t *linear, const char *key) {
    const json_t *tokens = json_object_get(linear, "tokens"), *value;
    double total = 0;
    size_t expert;
    json_array_foreach (json_object_get(linear, key), expert, value)
        total += json_number_value(value) * json_number_value(json_array_get(tokens, expert));
    return total;
}
