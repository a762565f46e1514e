/* Each stage's work is counted here as core/quant and core/eval do it, and priced by rates.h. A
 * change to the passes that they make belongs here too, and one to what they hold in footprint.c.
 * `./dev bench estimate` shows how well the two agree. */
#include "core/estimate/estimate.h"

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/estimate/footprint.h"
#include "core/estimate/rates.h"
#include "core/estimate/sizes.h"
#include "core/estimate/workspace.h"
#include "core/export/gguf.h"
#include "core/export/loader/loader.h"
#include "core/plan/settings.h"
#include "core/quant/calibrate.h"
#include "core/quant/factors.h"
#include "core/quant/solver.h"
#include "core/worker/cache.h"
#include "core/worker/progress.h"
#include "core/worker/worker.h"

enum {
    CENTRING_TOKENS = 8192,  /* that a mean is taken over */
    ENTRY_BYTES = 130,       /* of a tensor, in a header or in the index */
    DESCRIPTION_BYTES = 900, /* of a block, in the manifest, the card and its shard's metadata */
    PARSED_BYTES = 9,        /* of memory, for each byte of a tokenizer's files */
};

typedef struct {
    const qd_input_sizes *job;
    const qd_arch *arch;
    const qd_rates *rates;
    qd_footprint memory;
    double parts[QD_PARTS], runs[QD_PARTS];
} tally;

static void add_part(tally *t, qd_part_kind part, double runs, double seconds) {
    t->parts[part] = seconds;
    t->runs[part] = runs;
}

static double tokens_of(qd_extent extent) {
    return extent.count * extent.length;
}

/* One linear, in one layer's use of it. */
typedef struct {
    qd_place_shape shape;
    qd_grid grid;
    double rows, cols; /* of one expert */
    double visits;     /* experts per token; 0 where the layer has no such site */
    double weights;    /* 0 where an earlier layer stores them */
} use;

static use use_at(const tally *t, int32_t place) {
    int32_t layer = place / QD_SITES;
    qd_place_shape shape = qd_shape_at(t->arch, place);
    if (!shape.rows)
        return (use){.shape = shape, .rows = 1, .cols = 1};
    return (use){shape,
                 qd_grid_at(&t->job->recipe, shape),
                 (double)shape.rows / shape.experts,
                 (double)shape.cols,
                 (shape.site >= QD_EXPERT_GATE_UP) ? t->arch->experts.router.top_k : 1,
                 shape.layer == layer ? (double)(shape.rows * shape.cols) : 0};
}

#define EACH_PLACE(place, range)                                                                   \
    for (int32_t place = (range).first * QD_SITES;                                                 \
         (place) < ((range).first + (range).count) * QD_SITES; (place)++)

static qd_layer_range all_layers(const tally *t) {
    return (qd_layer_range){0, t->arch->layers};
}

static double rate_for(const tally *t, qd_task task, use u) {
    return qd_rate(t->rates, task, qd_width_like(u.rows, u.cols));
}

static double per_weight(const tally *t, qd_task task, qd_layer_range range) {
    double seconds = 0;
    EACH_PLACE (place, range)
        seconds += use_at(t, place).weights * rate_for(t, task, use_at(t, place));
    return seconds;
}

/* Seconds per token, for the linear at a place and the attention that follows it. */
static double per_token_at(const tally *t, qd_task task, int32_t place, double length) {
    const qd_arch *arch = t->arch;
    use u = use_at(t, place);
    double seconds = u.visits * u.rows * u.cols * rate_for(t, task, u);
    if (u.shape.site != QD_QKV)
        return seconds;
    double keys =
        qd_is_autoregressive(arch) ? length / 2 + 32 : length; /* tiles overhang the diagonal */
    keys = fmin(keys, u.shape.spec->first_use->attention.mask.window
                          ? u.shape.spec->first_use->attention.mask.window
                          : length);
    double rate = qd_rate(t->rates, QD_ATTEND, 4.0 * arch->head_dim);
    if (task == QD_STEP)
        rate += qd_rate(t->rates, QD_ATTEND_BACKWARD, 4.0 * arch->head_dim);
    return seconds + keys * arch->heads * arch->head_dim * rate;
}

static double passing(const tally *t, qd_task task, qd_layer_range range, qd_extent input) {
    double seconds = 0;
    EACH_PLACE (place, range)
        seconds += per_token_at(t, task, place, input.length);
    return seconds * tokens_of(input);
}

/* The sequences that go through a layer together. */
static qd_extent one_pass(const tally *t, qd_extent input) {
    int32_t count = (int32_t)fmin(fmax(input.count, 1), 1 << 14);
    QD_AUTOFREE int32_t *starts = QD_NEW(int32_t, count + 1);
    for (int32_t i = 0; i <= count; i++)
        starts[i] = (int32_t)fmin(i * input.length, INT32_MAX);
    qd_sequences pass = qd_sequences_pass(&(qd_sequences){NULL, starts, count}, 0, t->arch);
    return (qd_extent){pass.count, input.length};
}

static double pass_count(const tally *t, qd_extent input) {
    return ceil(input.count / one_pass(t, input).count);
}

static qd_task dense_task(const qd_recipe *recipe) {
    bool changed = recipe->assignment->activations.bits || recipe->transform == QD_LEARNED;
    return changed ? QD_ROUNDED : QD_FORWARD;
}

static double packed_passing(const tally *t, qd_layer_range range, qd_extent input) {
    const qd_assignment *scheme = t->job->recipe.assignment;
    double passes = pass_count(t, input);
    bool integers = scheme->activations.bits && !scheme->activations.levels &&
                    scheme->nominal.grid.symmetric && !scheme->nominal.grid.group;
    double unpacking = per_weight(t, QD_THIN_PACKED, range) - per_weight(t, QD_THIN, range);
    return integers ? passing(t, QD_PACKED_INTEGERS, range, input)
                    : passing(t, dense_task(&t->job->recipe), range, input) +
                          passes * fmax(unpacking, 0);
}

static double groups_in(use u) {
    return u.weights / (double)qd_grid_group(u.grid, (int64_t)u.cols);
}

static double head_weights(const tally *t) {
    return (double)t->arch->vocabulary * t->arch->width;
}

static double predicting(const tally *t, qd_task task, double rows) {
    return rows * head_weights(t) * qd_rate(t->rates, task, t->arch->width);
}

/* A whole model in use, as qd_model holds it. */
typedef struct {
    bool packed;
    double loading;        /* seconds to read all of it */
    double streamed_share; /* of it, which each pass reads again */
} resident;

static resident resident_of(const tally *t, bool packed, double share_of_spare) {
    double work_size = (double)t->rates->work_size;
    double whole =
        head_weights(t) * work_size + qd_linears_bytes(t->job, t->rates, all_layers(t), packed);
    return (resident){packed, whole / work_size * qd_rate(t->rates, QD_LOAD, t->arch->width),
                      fmax(1 - share_of_spare * (double)t->memory.budget.weights / whole, 0)};
}

/* Only the `wanted` rows go on past the last layer's attention. */
static double running(const tally *t, resident model, qd_extent input, double wanted) {
    qd_layer_range last = {t->arch->layers - 1, 1};
    qd_extent unwanted = {input.count - wanted / fmax(input.length, 1), input.length};
    double spared = passing(t, QD_FORWARD, last, unwanted) -
                    per_token_at(t, QD_FORWARD, last.first * QD_SITES + QD_QKV, input.length) *
                        tokens_of(unwanted);
    return (model.packed ? packed_passing(t, all_layers(t), input)
                         : passing(t, QD_FORWARD, all_layers(t), input)) -
           spared + pass_count(t, input) * model.streamed_share * model.loading;
}

static qd_extent canvas_of(qd_extent prompts, const qd_text_options *section) {
    return (qd_extent){prompts.count, prompts.length + section->window};
}

/* `predicted` is the share of the window whose logits an average step needs. */
static double denoising(const tally *t, resident model, qd_extent prompts,
                        const qd_text_options *section, double predicted) {
    double rows = predicted * prompts.count * section->window;
    return section->steps *
           (running(t, model, canvas_of(prompts, section), rows) + predicting(t, QD_PREDICT, rows));
}

/* As if no sequence ended before its window does. */
static double completing(const tally *t, resident model, qd_extent prompts,
                         const qd_text_options *section) {
    qd_extent canvas = canvas_of(prompts, section);
    double window = section->window;
    double step = per_weight(t, model.packed ? QD_THIN_PACKED : QD_THIN, all_layers(t)) +
                  head_weights(t) * qd_rate(t->rates, QD_THIN, t->arch->width) +
                  model.streamed_share * model.loading;
    return running(t, model, prompts, prompts.count) + pass_count(t, canvas) * window * step;
}

static void count_decoding(tally *t, qd_part_kind part, const qd_text_options *section,
                           bool packed) {
    qd_extent prompts = t->job->prompts;
    resident model = resident_of(t, packed, 1);
    double masked = 0.5 + 0.5 / fmax(section->steps, 1);
    if (part == QD_PART_GENERATE) /* later blocks of the window wait their turn */
        masked *= (double)section->block_length / section->window;
    add_part(t, part, 1,
             model.loading + (qd_is_autoregressive(t->arch)
                                  ? completing(t, model, prompts, section)
                                  : denoising(t, model, prompts, section, masked)));
}

static bool is_corrected(const qd_recipe *recipe) {
    return recipe->rounding.gptq && recipe->rounding.correction;
}

static double gptq_seconds(const tally *t, qd_layer_range block, qd_extent samples) {
    const qd_recipe *recipe = &t->job->recipe;
    bool corrected = is_corrected(recipe), tried = recipe->rounding.correction == QD_BEST_CORRECTED;
    double reach = 0, reaching = 0, gathering = 0, solving = 0, statistics = 0, runs = 0;
    EACH_PLACE (place, block) {
        use u = use_at(t, place);
        if (u.grid.bits) {
            bool last_use = !(u.shape.site >= QD_EXPERT_GATE_UP) ||
                            place / QD_SITES == block.first + block.count - 1;
            reaching = recipe->rounding.sequential ? reaching + last_use * reach : reach;
            gathering += u.visits * u.cols *
                         (u.cols / 2 * qd_rate(t->rates, QD_GATHER, u.cols) +
                          corrected * 2 * u.rows * rate_for(t, QD_FORWARD, u));
            /* Trying the strengths factors twice and rounds four times. */
            double work = tried ? 2 * qd_solver_work(2.2 * u.rows, u.cols)
                                : qd_solver_work((corrected ? 1.7 : 1) * u.rows, u.cols);
            double search = rate_for(t, QD_SEARCH, u) - rate_for(t, QD_NEAREST, u);
            solving += u.weights * (work / u.rows / u.cols * rate_for(t, QD_SOLVE, u) +
                                    recipe->rounding.clip_search * (tried ? 4 : 1) * search);
            statistics += u.weights / u.rows / u.cols *
                          (double)qd_statistics_bytes(u.shape.spec, recipe->rounding);
            runs += (u.weights > 0) *
                    ceil((double)u.shape.experts / qd_solved_together(u.shape.spec->shape));
        }
        reach += per_token_at(t, dense_task(recipe), place, samples.length) +
                 corrected * per_token_at(t, QD_FORWARD, place, samples.length);
    }
    /* Statistics that would crowd the device are gathered in several goes. */
    double goes = recipe->rounding.sequential
                      ? 1
                      : fmin(ceil(statistics / fmax((double)t->memory.budget.statistics, 1)), runs);
    reaching = qd_recipe_takes_one_pass(recipe) ? (goes - 1) * reaching + reach : goes * reaching;
    return (reaching + gathering) * tokens_of(samples) + solving;
}

static double training_seconds(const tally *t, qd_layer_range block, qd_extent samples) {
    qd_training training = t->job->recipe.training;
    double steps = ceil(samples.count / training.batch);
    return 2 * passing(t, QD_ROUNDED, block, samples) +
           training.epochs * passing(t, QD_STEP, block, samples) +
           (1 + training.epochs * steps) * per_weight(t, QD_THIN_STEP, block);
}

static double stored_bytes(const tally *t, use u) {
    const qd_recipe *recipe = &t->job->recipe;
    double scale_size = u.grid.scaling == QD_E4M3_SCALE || u.grid.scaling == QD_POWER_SCALE
                            ? 1
                            : qd_type_size(u.grid.scale_type);
    double bytes = u.weights * u.grid.bits / 8 +
                   groups_in(u) * (scale_size + (u.grid.symmetric ? 0 : u.grid.bits / 8.0));
    bool transformed = recipe->transform == QD_LEARNED ||
                       (recipe->transform == QD_HADAMARD && recipe->assignment->activations.bits);
    qd_transform factors = transformed ? qd_factors_of(u.shape.spec) : (qd_transform){0};
    double floats = factors.a * factors.a + factors.c * factors.c +
                    (recipe->transform == QD_LEARNED) * u.cols +
                    (recipe->centred && !(u.shape.site >= QD_EXPERT_GATE_UP)) * (u.rows + u.cols);
    return bytes + 4 * floats;
}

/* Of the safetensors files, or else of the GGUF file. A tied head is stored once, unless a rotation
 * unties it. */
static double weight_file_bytes(const tally *t, bool gguf) {
    const qd_input_sizes *job = t->job;
    double bytes = job->tensor_bytes;
    if (job->recipe.transform == QD_HADAMARD && t->arch->tied)
        bytes += head_weights(t) * job->value_size;
    EACH_PLACE (place, all_layers(t)) {
        use u = use_at(t, place);
        if (u.grid.bits && u.weights)
            bytes +=
                (gguf
                     ? u.weights *
                           qd_gguf_bits_per_weight(
                               job->recipe.assignment->tensors[u.shape.spec->index].parts[0].type) /
                           8
                     : stored_bytes(t, u)) -
                u.weights * job->value_size;
    }
    /* GGUF has the vocabulary, more tersely. A packed module has three tensors, each named twice.
     */
    return bytes + (gguf ? job->tokenizer_bytes / 2 : 4 * ENTRY_BYTES * job->tensor_count);
}

static double artifact_bytes(const tally *t) {
    const qd_input_sizes *job = t->job;
    return weight_file_bytes(t, job->gguf) + job->copied_bytes +
           DESCRIPTION_BYTES * (4.0 + t->arch->block_count) +
           (qd_artifact_format_of(job->options) == &qd_quantd_format) * (double)qd_loader_size;
}

static double count_block(tally *t, qd_layer_range block, qd_extent samples) {
    const qd_recipe *recipe = &t->job->recipe;
    bool taught = samples.count && qd_calibration_depths(recipe) > 1;
    double seconds =
        (1 + taught) *
            per_weight(t, recipe->transform == QD_HADAMARD ? QD_ROTATE : QD_LOAD, block) +
        per_weight(t, QD_LOAD, block) + taught * passing(t, QD_FORWARD, block, samples);
    if (recipe->centred)
        seconds +=
            passing(t, QD_FORWARD, block, samples) * fmin(1, CENTRING_TOKENS / tokens_of(samples));
    if (recipe->transform == QD_LEARNED)
        seconds += training_seconds(t, block, samples);
    seconds += recipe->rounding.gptq
                   ? gptq_seconds(t, block, samples)
                   : per_weight(t, recipe->rounding.clip_search ? QD_SEARCH : QD_NEAREST, block);
    if (samples.count && recipe->block_input == QD_QUANTIZED_INPUT)
        seconds += packed_passing(t, block, samples);
    /* The block before is kept while this one computes. */
    return fmax(seconds, 3 * t->rates->file_seconds +
                             qd_linears_bytes(t->job, t->rates, block, true) *
                                 (t->rates->write_seconds + t->rates->hash_seconds));
}

static void count_quantizing(tally *t) {
    const qd_input_sizes *job = t->job;
    double seconds = 0;
    for (int32_t block = 0; block < t->arch->block_count; block++)
        seconds += count_block(t, qd_block_layers(t->arch, block), job->samples);
    add_part(t, QD_PART_CALIBRATE, 1, seconds);

    const qd_rates *rates = t->rates;
    bool rotated = job->recipe.transform == QD_HADAMARD;
    double outer = head_weights(t) * (t->arch->tied && !rotated ? 1 : 2);
    double written = outer * job->value_size + job->copied_bytes + job->gguf * artifact_bytes(t);
    add_part(t, QD_PART_EXPORT, 1,
             rotated * outer * qd_rate(rates, QD_ROTATE, t->arch->width) +
                 job->gguf * per_weight(t, QD_NEAREST, all_layers(t)) +
                 written * (rates->write_seconds + rates->hash_seconds) + 12 * rates->file_seconds);
}

static void count_trajectories(tally *t, resident teacher, resident quantized, double runs) {
    const qd_text_options *section = &t->job->options->evaluation.text;
    qd_extent prompts = t->job->evaluation_prompts, canvas = canvas_of(prompts, section);
    double window = section->window, steps = section->steps;
    add_part(t, QD_PART_TEACHER_TEXT, 1, denoising(t, teacher, prompts, section, 1));
    add_part(t, QD_PART_FLIPS, runs,
             prompts.count * (running(t, quantized, (qd_extent){steps, canvas.length}, window) +
                              predicting(t, QD_COMPARE, window)));
    if (!t->job->options->evaluation.own_text)
        return;
    qd_extent shown = {fmin(t->job->options->evaluation.trajectories, prompts.count),
                       canvas.length};
    double rows = shown.count * window;
    add_part(t, QD_PART_OWN_TEXT, 1, denoising(t, quantized, prompts, section, 1));
    add_part(t, QD_PART_TRAJECTORIES, 1,
             steps * (running(t, teacher, shown, rows) + running(t, quantized, shown, rows) +
                      predicting(t, QD_COMPARE, rows)));
}

static void count_evaluation(tally *t) {
    const qd_text_options *section = &t->job->options->evaluation.text;
    const qd_input_sizes *job = t->job;
    bool causal = qd_is_autoregressive(t->arch), reference = job->options->evaluation.reference;
    resident teacher = resident_of(t, false, 0.75), quantized = resident_of(t, true, 0.25);
    qd_extent prompts = job->evaluation_prompts, canvas = canvas_of(prompts, section);
    qd_extent scored = job->evaluation_samples;
    scored.count *= causal ? 1 : t->job->options->evaluation.draws;
    double rows = tokens_of(scored) / (causal ? 1 : 2);
    add_part(t, QD_PART_PERPLEXITY, 1 + reference,
             running(t, teacher, scored, rows) + running(t, quantized, scored, rows) +
                 predicting(t, QD_COMPARE, rows));
    if (!causal)
        count_trajectories(t, teacher, quantized, 1 + reference);
    bool answers = causal && job->has_answers && job->options->evaluation.own_text;
    if (answers)
        add_part(t, QD_PART_ANSWERS, 2,
                 (completing(t, teacher, prompts, section) +
                  completing(t, quantized, prompts, section)) /
                     2);
    /* Loading has no progress of its own, so it is counted with the last part. */
    qd_extent pass = one_pass(t, causal ? scored : canvas);
    add_part(t, QD_PART_LAYERS, 1,
             running(t, teacher, pass, tokens_of(pass)) +
                 2 * running(t, quantized, pass, tokens_of(pass)) + teacher.loading +
                 quantized.loading +
                 reference * (teacher.loading + per_weight(t, QD_NEAREST, all_layers(t))));
}

static json_t *rounded_seconds(double seconds) {
    return qd_json_number(ceil(seconds * 100) / 100);
}

/* {"estimate": what the API shows, "costs": {"total": seconds, "parts": [seconds of one run],
 * "advice": how to need less memory, or null}} */
static json_t *estimate_of(const qd_input_sizes *job, const qd_rates *rates) {
    tally t = {
        .job = job, .arch = &job->arch, .rates = rates, .memory = qd_footprint_of(job, rates)};
    bool quantizes = job->options->type == QD_QUANTIZE;
    if (job->options->type == QD_GENERATE)
        count_decoding(&t, QD_PART_GENERATE, &job->options->generation,
                       job->recipe.assignment->nominal.grid.bits);
    else if (job->prompts.count)
        count_decoding(&t, QD_PART_PROBE, &job->options->probe.text, false);
    if (quantizes)
        count_quantizing(&t);
    if (job->evaluation_samples.count || job->evaluation_prompts.count)
        count_evaluation(&t);

    double start = rates->open_seconds + job->tokenizer_bytes * rates->parse_seconds +
                   t.memory.host * rates->touch_seconds;
    double total = 0;
    json_t *stages = json_pack("{s:o}", "start", rounded_seconds(start));
    for (qd_part_kind part = 0; part < QD_PARTS; part++) {
        const char *stage = qd_part_stage(part);
        double seconds = t.runs[part] * t.parts[part];
        total += seconds;
        if (seconds > 0)
            json_object_set_new(stages, stage,
                                rounded_seconds(qd_json_real(stages, stage) + seconds));
    }
    double host = (double)rates->idle_bytes + PARSED_BYTES * job->tokenizer_bytes + t.memory.host;
    double artifact = quantizes ? artifact_bytes(&t) : 0;
    double shards = quantizes && job->gguf ? weight_file_bytes(&t, false) : 0;
    double traces = qd_is_autoregressive(&job->arch)
                        ? 0
                        : job->evaluation_prompts.count * 4 * job->arch.width *
                              job->options->evaluation.text.window;
    return json_pack("{s:{s:o, s:o, s:I, s:I, s:I, s:I, s:o}, s:{s:o, s:o, s:s?}}", "estimate",
                     "seconds", rounded_seconds(start + total), "stage_seconds", stages,
                     "host_bytes", (json_int_t)host, "device_bytes", (json_int_t)t.memory.device,
                     "least_device_bytes", (json_int_t)t.memory.least, "disk_bytes",
                     (json_int_t)(artifact + shards + traces + t.memory.files), "artifact_bytes",
                     quantizes ? json_integer((json_int_t)artifact) : json_null(), "costs", "total",
                     qd_json_number(total), "parts", qd_json_numbers(t.parts, QD_PARTS), "advice",
                     t.memory.advice);
}

json_t *qd_job_estimate(const char *folder, const char *device, qd_error *err) {
    qd_worker w = {.folder = folder, .result = json_object(), .warnings = json_array(), .err = err};
    QD_AUTOFREE char *cache = qd_worker_cache_folder(&w);
    qd_rates rates;
    qd_input_sizes sizes = {0};
    bool ok = qd_worker_read_plan(&w) && qd_size_inputs(&w, &sizes) && qd_folder_make(cache, err) &&
              qd_rates_obtain(&rates, cache, device, w.options.exact, err);
    json_t *estimate = ok ? estimate_of(&sizes, &rates) : NULL;
    if (estimate) {
        json_object_set_new(json_object_get(estimate, "estimate"), "workspace_bytes",
                            json_integer(qd_workspace_bytes(&sizes, &rates)));
        json_object_set(estimate, "expected", w.result);
        json_object_set(estimate, "warnings", w.warnings);
    }
    qd_input_sizes_free(&sizes);
    qd_worker_close(&w);
    return estimate;
}
