#include "core/selftest/selftest.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/model/model.h"
#include "core/model/synthetic.h"
#include "core/quant/trainer.h"
#include "kernels/selftest/selftest.h"

/* Grouped heads, biases, widths that are no multiple of a tile, and unequal lengths. */
// clang-format off
static const char config_text[] = QD_JSON({
    "architectures": ["DreamModel"], "num_hidden_layers": 1, "hidden_size": 160,
    "intermediate_size": 352, "num_attention_heads": 5, "num_key_value_heads": 1,
    "vocab_size": 128, "max_position_embeddings": 128});
// clang-format on
static const int32_t lengths[] = {70, 33};

/* Returns the loss and then every gradient. Deep clips at 8 bits make the error smooth: at 4 bits,
 * codes that bf16 tips over would drown the comparison. */
static float *training_step(qd_device *device, const qd_weights *weights, int64_t *count) {
    const qd_arch *arch = &weights->arch;
    qd_sequences samples = {0};
    for (size_t i = 0; i < QD_COUNT(lengths); i++)
        qd_sequences_add(&samples, lengths[i]);
    int32_t rows = qd_sequences_rows(&samples);
    for (int32_t i = 0; i < rows; i++)
        samples.tokens[i] = i;
    qd_mark mark = qd_scratch_mark(device);
    qd_rope rope = {arch, {device}};
    qd_batch batch = qd_batch_of(&rope, &samples);
    qd_mat state = qd_scratch(device, QD_F32, rows, arch->width);
    qd_mat target = qd_scratch(device, QD_F32, rows, arch->width);
    qd_embed(&batch, weights, state, samples.tokens, (qd_mat){0});
    device->ops->copy(target, state);
    qd_block *block = qd_block_load(device, weights, 0);
    qd_block_forward(block, &batch, target, (qd_run){0});

    QD_AUTOFREE qd_assignment *assignment =
        qd_assign(arch, qd_scheme_named((qd_scheme_request){.name = "w8a8", .symmetric = true}));
    qd_targets targets = qd_targets_of(block, assignment);
    qd_targets_round_inputs(targets);
    for (int32_t i = 0; i < targets.count; i++)
        targets.items[i].input_absmax =
            qd_arena_floats(&block->arena, block->linears[i].shape.cols);
    qd_trainer *trainer = qd_trainer_new(targets, (qd_training){.smoothing = 1}, 0);
    float *loss = qd_arena_floats(&device->scratch, 1);
    qd_trainer_gradients(trainer, loss, &batch, state, target, NULL);
    *count = trainer->count;
    float *results = QD_NEW(float, 1 + *count);
    qd_device_read(device, results, loss, 4);
    qd_device_read(device, results + 1, trainer->grads, (size_t)*count * 4);

    qd_trainer_free(trainer);
    free(targets.items);
    qd_block_free(block);
    qd_arena_free(&rope.arena);
    qd_scratch_rewind(device, mark);
    qd_sequences_free(&samples);
    return results;
}

static bool check_training_step(qd_device *device, qd_device *cpu, FILE *log) {
    json_auto_t *config = json_loads(config_text, 0, NULL);
    qd_arch arch;
    qd_error err;
    qd_arch_parse(&arch, config, &err);
    qd_weights weights = qd_synthetic_weights(&arch);
    int64_t count;
    QD_AUTOFREE float *found = training_step(device, &weights, &count);
    QD_AUTOFREE float *wanted = training_step(cpu, &weights, &count);
    qd_arch_free(&arch);
    double gap = 0, size = 0;
    for (int64_t i = 1; i <= count; i++) {
        gap += ((double)found[i] - wanted[i]) * ((double)found[i] - wanted[i]);
        size += (double)wanted[i] * wanted[i];
    }
    double loss_error = fabs((double)found[0] / wanted[0] - 1), gradient_error = sqrt(gap / size);
    bool ok = loss_error < 0.02 && gradient_error < 0.2;
    fprintf(log, "%s  training step: loss off by %.2g, gradients by %.2g\n", ok ? "ok  " : "FAIL",
            loss_error, gradient_error);
    return ok;
}

static bool check(qd_device *device, bool quick, FILE *log, qd_error *err) {
    qd_device *cpu = qd_device_open_reference(device->fault, err);
    if (!cpu)
        return false;
    bool ok = qd_selftest_operations(device->ops, cpu->ops, quick, log);
    ok = check_training_step(device, cpu, log) && ok;
    qd_device_close(cpu);
    return ok ||
           qd_fail(err, QD_DEVICE,
                   "%s (%s) does not compute what the CPU does. Run `quantd selftest --device "
                   "%s` for the details, and use --device cpu meanwhile.",
                   device->id, device->name, device->id);
}

bool qd_selftest_trust(qd_device *device, qd_error *err) {
    if (device->on_host)
        return true;
    QD_AUTOFREE char *lines = NULL;
    size_t size;
    FILE *log = open_memstream(&lines, &size);
    if (!log)
        return qd_fail(err, QD_NO_MEMORY, "There is no memory left for the self-test.");
    bool ok = check(device, true, log, err);
    fclose(log);
    for (char *rest = lines, *line; (line = strsep(&rest, "\n"));)
        if (strncmp(line, "FAIL", 4) == 0)
            fprintf(stderr, "quantd: Self-test of %s: %s\n", device->id, line);
    return ok;
}

static void end_selftest(bool out_of_memory, const char *message) {
    fflush(stdout);
    fprintf(stderr, "quantd: %s%s\n", out_of_memory ? "out of memory: " : "", message);
    _exit(1);
}

bool qd_selftest_run(const char *id) {
    qd_error err;
    qd_device *device = qd_device_open(id, false, end_selftest, &err);
    bool ok = device && check(device, false, stdout, &err);
    if (ok)
        printf("%s (%s) passed.\n", device->id, device->name);
    else
        fprintf(stderr, "quantd: %s\n", err.message);
    qd_device_close(device);
    return ok;
}
