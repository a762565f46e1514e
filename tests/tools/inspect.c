/* Shows tests what the API does not: logits, weights, gradients and the tensors that a config
 * implies. Reads one JSON request on standard input, and writes the safetensors file that it names.
 */
#include <stdio.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/checkpoint/origin.h"
#include "core/export/artifact.h"
#include "core/export/gguf.h"
#include "core/export/shards.h"
#include "core/model/model.h"
#include "core/quant/calibrate.h"
#include "core/quant/trainer.h"
#include "kernels/math/random.h"

static qd_device *device;
static qd_tensor outputs[1024];
static size_t output_count;

_Noreturn static void fail(bool out_of_memory, const char *message) {
    fprintf(stderr, "inspect: %s%s\n", out_of_memory ? "out of memory: " : "", message);
    exit(1);
}

static void output(const char *name, qd_mat m) {
    float *values = QD_NEW(float, m.rows *m.cols);
    device->ops->download(values, QD_F32, m);
    outputs[output_count++] = (qd_tensor){name, "F32", 2, {m.rows, m.cols}, values};
}

static qd_sequences sequences_of(json_t *request) {
    qd_sequences sequences = {0};
    size_t i;
    json_t *ids;
    json_array_foreach (json_object_get(request, "sequences"), i, ids) {
        int32_t *tokens = qd_sequences_add(&sequences, (int32_t)json_array_size(ids));
        for (size_t j = 0; j < json_array_size(ids); j++)
            tokens[j] = (int32_t)json_integer_value(json_array_get(ids, j));
    }
    return sequences;
}

/* A trainer whose parameters are off their special starting values. */
static qd_trainer *shaken_trainer(qd_block *block, json_t *request) {
    qd_scheme scheme = {
        .weights = qd_plain_grid(qd_integer_type(4)),
        .activations = {.bits = (int32_t)qd_json_integer(request, "activation_bits"),
                        .symmetric = true}};
    scheme.weights.grid = (qd_grid){.bits = (int32_t)qd_json_integer(request, "bits"),
                                    .group = (int32_t)qd_json_integer(request, "group_size"),
                                    .symmetric = qd_json_flag(request, "symmetric"),
                                    .full_range = qd_json_flag(request, "full_range")};
    /* On the full range a clipped weight lies exactly on a tie, unless its scale is rounded. */
    scheme.weights.grid.scale_type = scheme.weights.grid.full_range ? QD_BF16 : QD_F32;
    qd_targets targets = qd_targets_of(block, qd_assign(block->arch, scheme));
    qd_targets_round_inputs(targets);
    for (qd_target *target = targets.items; target < targets.items + targets.count; target++)
        target->input_absmax = qd_arena_floats(&block->arena, target->linear->shape.cols);
    qd_trainer *trainer =
        qd_trainer_new(targets, (qd_training){.smoothing = 1, .clip_start = 1.5F}, 7);
    QD_AUTOFREE float *values = QD_NEW(float, trainer->count);
    qd_device_read(device, values, trainer->values, (size_t)trainer->count * 4);
    for (int64_t i = 0; i < trainer->count; i++)
        values[i] *= 1 + 0.1F * qd_normal(qd_key(1, (uint64_t)i));
    device->ops->upload(qd_vector(trainer->values, trainer->count), values, QD_F32);
    qd_trainer_refresh(trainer);
    return trainer;
}

static void show_logits(const qd_weights *weights, const qd_sequences *sequences, json_t *request) {
    qd_model *model =
        qd_model_new(device, weights, qd_json_flag(request, "streamed") ? 0 : INT64_MAX);
    for (int32_t i = 0; qd_json_flag(request, "transformed") && i < model->arch->block_count; i++) {
        model->blocks[i] = qd_block_load(device, weights, i);
        shaken_trainer(model->blocks[i], request);
    }
    int32_t count = qd_sequences_rows(sequences);
    QD_AUTOFREE int32_t *rows = QD_NEW(int32_t, count);
    for (int32_t i = 0; i < count; i++)
        rows[i] = i;
    output("logits", qd_model_logits(model, qd_model_hidden(model, sequences, rows, count)));
}

/* Each module of a block, as the model multiplies by it. */
static void show_weights(qd_block *block) {
    for (qd_linear *l = block->linears; l < block->linears + block->linear_count; l++) {
        if (!l->weight.data) {
            l->weight = qd_scratch(device, QD_F32, l->shape.rows, l->shape.cols);
            qd_linear_unpack(device, l->weight, l, 0);
        }
        for (qd_module module = {0}; qd_next_module(&module, l->spec);)
            output(qd_format("%s.weight", module.name.text),
                   qd_mat_rows(l->weight, module.first, module.rows));
    }
}

/* GPTQ on the second block, with "memory" bytes for its statistics. */
static void show_gptq(const qd_weights *weights, const qd_sequences *sequences, json_t *request) {
    qd_scheme scheme = qd_scheme_named((qd_scheme_request){.name = "w3a16", .group = 32});
    qd_recipe recipe = {.assignment = qd_assign(&weights->arch, scheme),
                        .block_input = QD_QUANTIZED_INPUT,
                        .rounding = {true, .damping = 0.01F, .correction = QD_BEST_CORRECTED}};
    if (qd_json_flag(request, "one_pass")) {
        recipe.block_input = QD_TEACHER_INPUT;
        recipe.rounding.correction = 0;
    }
    qd_error err;
    json_t *report = json_object();
    device->budget.statistics = qd_json_integer(request, "memory");
    qd_calibration *calibration =
        qd_calibration_new(device, weights, &recipe, sequences, NULL, ".", &err);
    qd_block *block =
        qd_calibration_advance(calibration, 0, qd_block_load(device, weights, 0), &err)
            ? qd_calibration_quantize(calibration, 1, report, (qd_progress){0}, &err)
            : NULL;
    if (!block || !qd_json_save(qd_json_string(request, "report"), report, &err))
        fail(false, err.message);
    show_weights(block);
}

static void show_step(const qd_weights *weights, const qd_sequences *sequences, json_t *request) {
    int32_t index = (int32_t)qd_json_integer(request, "block"), rows = qd_sequences_rows(sequences);
    qd_model *model = qd_model_new(device, weights, 0);
    qd_batch batch = qd_batch_of(&model->rope, sequences);
    qd_mat state = qd_scratch(device, QD_F32, rows, weights->arch.state_width);
    qd_mat target = qd_scratch(device, QD_F32, rows, state.cols);
    qd_embed(&batch, weights, state, sequences->tokens, (qd_mat){0});
    for (int32_t i = 0; i < index; i++)
        qd_model_run_block(model, i, &batch, state, (qd_run){0});
    device->ops->copy(target, state);
    qd_model_run_block(model, index, &batch, target, (qd_run){0});
    QD_AUTOFREE float *shares = QD_NEW(float, rows);
    for (int32_t i = 0; i < rows; i++)
        shares[i] = qd_uniform(qd_key(2, (uint64_t)i));
    float *token_weights = qd_arena_copy(&device->scratch, shares, (size_t)rows * 4);
    qd_trainer *trainer = shaken_trainer(qd_block_load(device, weights, index), request);
    trainer->settings = (qd_training){.final_rate = 1e-3F, .decay = 0.01F};
    output("state", state);
    output("target", target);
    output("token_weights", qd_vector(token_weights, rows));
    output("values", qd_vector(trainer->values, trainer->count));
    float *loss = qd_arena_floats(&device->scratch, 1);
    qd_trainer_gradients(trainer, loss, &batch, state, target, token_weights);
    output("loss", qd_vector(loss, 1));
    for (int32_t i = 0; i < trainer->targets.count; i++) {
        const qd_linear *linear = trainer->targets.items[i].linear;
        output(qd_format("%s", qd_first_module(linear->spec).text), linear->weight);
    }
    output("grads", qd_vector(trainer->grads, trainer->count));
    for (int32_t step = 0; step < 3; step++)
        qd_trainer_update(trainer, step, 3);
    output("updated", qd_vector(trainer->values, trainer->count));
}

/* The gradient of the first x, for a loss that is half the sum of the squares of the last. */
static void show_gradient(const qd_weights *weights, const qd_sequences *sequences) {
    const qd_arch *arch = &weights->arch;
    qd_rope rope = {.arch = arch, .arena = {device}};
    qd_batch batch = qd_batch_of(&rope, sequences);
    qd_mat state = qd_scratch(device, QD_F32, batch.rows, arch->state_width);
    qd_block *blocks[QD_MAX_LAYERS];
    qd_tape *tapes[QD_MAX_LAYERS];
    qd_embed(&batch, weights, state, sequences->tokens, (qd_mat){0});
    for (int32_t i = 0; i < arch->block_count; i++) {
        blocks[i] = qd_block_load(device, weights, i);
        tapes[i] = qd_tapes_new(blocks[i]->spec);
        qd_block_forward(blocks[i], &batch, state,
                         (qd_run){.tapes = tapes[i], .for_gradients = true});
    }
    qd_mat gradient = qd_scratch(device, QD_F32, state.rows, state.cols);
    device->ops->zero(gradient);
    device->ops->copy(qd_residual(arch, gradient), qd_residual(arch, state));
    for (int32_t i = arch->block_count; i-- > 0;)
        qd_block_backward(blocks[i], &batch, gradient, tapes[i], true);
    output("gradient", qd_residual(arch, gradient));
}

/* Every tensor of a checkpoint as it is read, with a vector as one row. */
static void show_source(const qd_checkpoint *source) {
    const qd_tensors *tensors = &source->tensors;
    for (const qd_tensor *t = tensors->items; t < tensors->items + tensors->count; t++) {
        qd_mat m = qd_scratch(device, QD_F32, t->rank > 1 ? t->shape[0] : 1, t->shape[t->rank - 1]);
        source->weights.read(&source->weights, device, m, t->name, (qd_rows){0});
        output(t->name, m);
    }
}

/* The first block's norms as its shard gives them back, after the first was doubled. */
static void show_edit(const qd_checkpoint *source) {
    qd_block *block = qd_block_load(device, &source->weights, 0);
    qd_rescale(device, qd_block_edit(block, block->spec->sublayers->norm), 2);
    const qd_block *stored = qd_shard_block(qd_shard_new(source, &source->weights, block), 0);
    QD_EACH_SUBLAYER (sublayer, stored->spec)
        output(sublayer->norm->parts->names.module, qd_block_tensor(stored, sublayer->norm));
}

/* The embedding and the head. */
static void show_tables(const qd_weights *weights) {
    const qd_arch *arch = &weights->arch;
    const qd_tensor_spec *specs[] = {arch->embedding, arch->head};
    for (int i = 0; i < (arch->tied ? 1 : 2); i++) {
        qd_mat table = qd_scratch(device, QD_F32, arch->vocabulary, arch->width);
        char *name = qd_format("%s", qd_spec_name(specs[i]).text);
        weights->read(weights, device, table, name, (qd_rows){0});
        output(name, table);
    }
}

/* {name: [file type, bytes, the embedding's type, the head's]} */
static json_t *presets_of(const qd_arch *arch) {
    json_t *all = json_object();
    for (const qd_gguf_preset *p = qd_gguf_presets; p->name; p++)
        json_object_set_new(
            all, p->name,
            json_pack("[iIss]", p->file_type, (json_int_t)qd_gguf_preset_bytes(p, arch),
                      qd_gguf_preset_embedding(p, arch), qd_gguf_preset_head(p, arch)));
    return all;
}

static void answer(void) {
    qd_error err;
    json_t *request = json_loadf(stdin, 0, NULL);
    bool presets = qd_json_is(request, "show", "presets");
    if (presets || qd_json_is(request, "show", "tensors")) {
        qd_arch arch;
        if (!qd_arch_parse(&arch, json_object_get(request, "config"), &err))
            fail(false, err.message);
        json_dumpf(presets ? presets_of(&arch) : qd_arch_tensors(&arch), stdout, 0);
        return;
    }
    const char *folder = qd_json_string(request, "folder");
    qd_origin origin = {folder, qd_json_string(request, "adapter"),
                        qd_json_string(request, "family")};
    device = qd_device_open(qd_json_string(request, "device"),
                            !qd_json_flag(request, "approximate"), fail, &err);
    qd_weights *weights = !device ? NULL
                          : qd_json_flag(request, "artifact")
                              ? qd_artifact_open(folder, &err)
                              : (qd_weights *)qd_origin_open(origin, &err);
    if (!weights)
        fail(false, err.message);
    if (qd_json_flag(request, "rotated"))
        weights = qd_recipe_view(
            &(qd_recipe){.assignment = qd_assignment_new(&weights->arch), .transform = QD_HADAMARD},
            weights, device);
    qd_sequences sequences = sequences_of(request);
    if (qd_json_is(request, "show", "weights"))
        for (int32_t index = 0; index < weights->arch.block_count; index++)
            show_weights(qd_block_load(device, weights, index));
    else if (qd_json_is(request, "show", "tables"))
        show_tables(weights);
    else if (qd_json_is(request, "show", "source"))
        show_source((const qd_checkpoint *)weights);
    else if (qd_json_is(request, "show", "edit"))
        show_edit((const qd_checkpoint *)weights);
    else if (qd_json_is(request, "show", "gradient"))
        show_gradient(weights, &sequences);
    else if (qd_json_is(request, "show", "gptq"))
        show_gptq(weights, &sequences, request);
    else
        (qd_json_is(request, "show", "step") ? show_step : show_logits)(weights, &sequences,
                                                                        request);
    if (!qd_safetensors_write(qd_json_string(request, "out"), outputs, output_count, json_object(),
                              &err))
        fail(false, err.message);
}

int main(void) {
    answer();
    _Exit(fflush(stdout) != 0); /* nothing here is freed, so this leaves out the leak checker */
}
