#include "core/estimate/rehearsal.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/device/turns.h"
#include "core/estimate/blank.h"
#include "core/export/shards.h"
#include "core/plan/settings.h"
#include "core/worker/grids.h"
#include "core/worker/quantize_blocks.h"
#include "core/worker/run_evaluate.h"
#include "core/worker/run_generate.h"
#include "core/worker/run_probe.h"
#include "kernels/math/random.h"

typedef struct {
    qd_worker w; /* first, so that begin_part finds the rest */
    const qd_input_sizes *job;
    qd_rehearsal *found;
    qd_part_kind part;
} actor;

static const char *if_long(const qd_arch *arch, const qd_sequences *sequences, int32_t window,
                           const char *advice) {
    return qd_sequences_longest(sequences) + window > qd_pass_rows(arch) ? advice : NULL;
}

/* Shorter text helps only where one sequence is longer than a pass. */
static const char *advice_for(const qd_input_sizes *job, qd_part_kind part) {
    const qd_job_options *options = job->options;
    const qd_arch *arch = &job->weights->arch;
    if (part == QD_PART_PROBE)
        return if_long(arch, &job->prompts, options->probe.text.window,
                       "lower probe.window or probe.prompt_length");
    if (part == QD_PART_GENERATE && options->type == QD_QUANTIZE)
        return "set calibration.generated to 0";
    if (part == QD_PART_GENERATE)
        return if_long(arch, &job->prompts, options->generation.window, "lower window");
    if (part == QD_PART_CALIBRATE || part == QD_PART_PRICE)
        return if_long(arch, &job->samples, 0, "lower calibration.length");
    if (part == QD_PART_PERPLEXITY || (part == QD_PART_LAYERS && qd_is_autoregressive(arch)))
        return if_long(arch, &job->evaluation.samples, 0, "lower evaluation.length");
    return part == QD_PART_EXPORT || part == QD_PART_DOMAINS
               ? NULL
               : if_long(arch, &job->evaluation.prompts, options->evaluation.text.window,
                         "lower evaluation.window or evaluation.prompt_length");
}

static void charge_to(actor *a, qd_part_kind part) {
    qd_device *device = a->w.device;
    a->found->seconds[a->part] += device->count->seconds;
    device->count->seconds = 0;
    device->advice = advice_for(a->job, part);
    a->part = part;
}

static void begin_part(qd_worker *w, int part) {
    actor *a = (actor *)w;
    charge_to(a, part);
    a->found->runs[part]++;
}

static uint64_t key_of(uint64_t key, const int64_t *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        key = qd_key(key, (uint64_t)values[i]);
    return key;
}

#define KEY_OF(key, ...) key_of(key, (int64_t[]){__VA_ARGS__}, QD_COUNT(((int64_t[]){__VA_ARGS__})))

/* Blocks are of one kind if their sublayers, shapes and grids are, and their tensors are stored
 * alike. */
static uint64_t *block_kinds(const qd_input_sizes *job) {
    const qd_arch *arch = &job->weights->arch;
    uint64_t *kinds = QD_NEW(uint64_t, arch->block_count);
    for (int32_t i = 0; i < arch->block_count; i++) {
        QD_EACH_SUBLAYER (s, &arch->blocks[i])
            kinds[i] = KEY_OF(kinds[i], (intptr_t)s->type, s->attention.mask.window,
                              s->residual_factor == 1, job->layer_storage[s->layer]);
        QD_EACH_TENSOR (spec, &arch->blocks[i]) {
            const qd_tensor_grids *grids = &job->recipe.assignment->tensors[spec->index];
            kinds[i] =
                KEY_OF(kinds[i], spec->kind, spec->shape.rows, spec->shape.cols, grids->input.bits);
            for (const qd_typed_grid *g = grids->parts; g < grids->parts + spec->part_count; g++)
                kinds[i] = KEY_OF(kinds[i], (intptr_t)g->type, g->grid.group, g->grid.symmetric);
        }
    }
    return kinds;
}

static bool probe(actor *a) {
    json_auto_t *prior = qd_worker_probe(&a->w, a->job->weights, &a->job->prompts);
    return prior;
}

static bool make_block(const qd_quantizing *q, qd_calibration *calibration, int32_t index,
                       qd_blank_artifact *artifact) {
    const qd_arch *arch = &q->weights->arch;
    const uint64_t *kinds = q->w->device->block_kinds;
    json_auto_t *report = json_object();
    qd_block *made =
        qd_calibration_quantize(calibration, index, report, (qd_progress){0}, q->w->err);
    if (!made)
        return false;
    for (int32_t other = index; other < arch->block_count; other++)
        if (kinds[other] == kinds[index])
            qd_blank_artifact_add(artifact, &arch->blocks[other], made);
    qd_shard *shard = qd_shard_new(q->source, q->weights, made);
    qd_block_free(made);
    bool ok = qd_quantize_advance(q, calibration, index, shard, q->w->err);
    json_decref(qd_calibration_largest(calibration));
    qd_shard_free(shard);
    return ok;
}

static bool calibrate(actor *a, qd_quantizing *q, qd_blank_artifact *artifact) {
    const qd_job_options *options = a->job->options;
    qd_device *device = a->w.device;
    qd_sequences states = {0}, text = a->job->samples;
    if (!qd_worker_finish_samples(&a->w, &text, a->job->gaps, &q->source->weights))
        return false;
    bool decoded = options->states == QD_DECODING_STATES;
    if (decoded)
        free(qd_worker_states_of(&a->w, &states, &q->source->weights, &a->job->prompts));
    bool ok = !qd_recipe_needs_text(&q->recipe) || options->weighting != QD_PRIOR_WEIGHTING ||
              qd_worker_input(&a->w, "prior") || probe(a);
    const qd_sequences *samples = decoded ? &states : &text;
    QD_AUTOFREE float *weights = options->weighting == QD_UNIFORM_WEIGHTING
                                     ? NULL
                                     : QD_NEW(float, qd_sequences_rows(samples));
    int64_t priced_bytes = 0;
    if (ok && qd_is_priced(q))
        json_decref(qd_quantize_prices(q, samples, weights, &priced_bytes));
    qd_worker_begin(&a->w, QD_PART_CALIBRATE);
    qd_calibration *calibration =
        qd_calibration_new(device, q->weights, &q->recipe, samples, weights, NULL, a->w.err);
    qd_turns turns = {0};
    for (int32_t i = 0; ok && i < q->weights->arch.block_count; i++)
        QD_TURN (device, &turns, device->block_kinds[i])
            ok = make_block(q, calibration, i, artifact);
    q->head = qd_calibration_head(calibration);
    a->found->state_file_bytes =
        (double)QD_MAX(priced_bytes, qd_calibration_file_bytes(calibration));
    qd_calibration_free(calibration);
    qd_arena_free(&device->scratch);
    qd_sequences_free(&states);
    return ok;
}

static void export(const qd_quantizing *q) {
    qd_device *device = q->w->device;
    qd_worker_begin(q->w, QD_PART_EXPORT);
    qd_block *tables = qd_round_tables(device, q->weights, &q->recipe, q->head);
    qd_shard_free(qd_shard_new(q->source, q->weights, tables));
    qd_block_free(tables);
    const qd_artifact_format *format = qd_artifact_format_of(&q->w->options);
    if (format->count_writing)
        format->count_writing(device, q->weights, q->recipe.assignment);
}

static bool evaluate(actor *a, const qd_weights *artifact) {
    qd_evaluation e = a->job->evaluation;
    e.w = &a->w;
    if (qd_evaluation_is_empty(&e))
        return true;
    charge_to(a, QD_PART_LAYERS); /* loading has no progress of its own */
    return qd_evaluation_measure(&e, a->job->weights, artifact, &a->job->recipe);
}

static bool quantize(actor *a) {
    const qd_input_sizes *job = a->job;
    qd_weights *view = qd_recipe_view(&job->recipe, job->weights, a->w.device);
    qd_quantizing q = {.w = &a->w,
                       .source = (qd_checkpoint *)job->weights,
                       .weights = view ? view : job->weights,
                       .recipe = job->recipe};
    qd_blank_artifact artifact = qd_blank_artifact_of(q.weights, job->recipe.assignment);
    bool ok = calibrate(a, &q, &artifact);
    if (ok)
        export(&q);
    free(q.head.sums);
    ok = ok && evaluate(a, &artifact.weights);
    a->found->tied = q.weights->arch.tied;
    a->found->input_bytes = qd_blank_artifact_input_bytes(&artifact);
    qd_weights_close(&artifact.weights);
    qd_weights_close(view);
    return ok;
}

/* Shards can be read on a counting device. Other files would be decoded. */
static bool use_model(actor *a) {
    const qd_input_sizes *job = a->job;
    const qd_weights *model = job->artifact ? job->artifact : job->weights;
    qd_blank_artifact blank = qd_blank_artifact_of(model, job->recipe.assignment);
    if (job->format && !job->format->keeps_shards)
        model = &blank.weights;
    qd_sequences outputs = {0};
    if (job->options->type == QD_GENERATE)
        qd_worker_generate(&a->w, &outputs, model, &job->prompts);
    bool ok = evaluate(a, model);
    qd_sequences_free(&outputs);
    qd_weights_close(&blank.weights);
    return ok;
}

bool qd_rehearse(qd_rehearsal *found, const qd_input_sizes *job, const qd_rates *rates,
                 qd_budget budget, bool tight) {
    *found = (qd_rehearsal){0};
    qd_count count;
    qd_ops real = qd_rates_back_end(rates, job->options->exact);
    qd_count_start(&count, rates->prices, &real);
    QD_AUTOFREE uint64_t *kinds = block_kinds(job);
    qd_device device = {.ops = &count.ops,
                        .work = real.work_type,
                        .exact = job->options->exact,
                        .budget = budget,
                        .tight = tight,
                        .scratch = {&device},
                        .fault = qd_device_give_up,
                        .count = &count,
                        .block_kinds = kinds};
    device.budget.limit = 0;
    json_auto_t *result = json_deep_copy(job->worker->result);
    json_auto_t *diagnostics = json_object();
    /* As a helper, it writes nothing that leaves the job. */
    actor a = {.w = {.folder = job->worker->folder,
                     .plan = job->worker->plan,
                     .options = *job->options,
                     .result = result,
                     .diagnostics = diagnostics,
                     .team.member = 1,
                     .device = &device,
                     .tokenizer = job->worker->tokenizer,
                     .count_part = begin_part,
                     .err = job->worker->err},
               .job = job,
               .found = found,
               .part = job->options->type == QD_GENERATE   ? QD_PART_GENERATE
                       : job->options->type == QD_EVALUATE ? QD_PART_LAYERS
                       : job->prompts.count                ? QD_PART_PROBE
                                                           : QD_PART_CALIBRATE};
    bool ok = job->options->type == QD_QUANTIZE ? quantize(&a)
              : job->options->type == QD_PROBE  ? probe(&a)
                                                : use_model(&a);
    charge_to(&a, a.part);
    qd_arena_free(&device.scratch);
    found->peak = device.peak;
    found->advice = device.peak_advice;
    found->workspace = rates->on_host ? 0 : qd_count_workspace(&count);
    return ok;
}
