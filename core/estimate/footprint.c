/* Each count follows what core/model, core/quant and core/eval take from their arenas, and must not
 * fall short of it: a job that is accepted under a memory_limit has to finish under it. The tests
 * run each method at its least. */
#include "core/estimate/footprint.h"

#include "core/estimate/workspace.h"
#include "core/quant/calibrate.h"
#include "core/quant/factors.h"
#include "core/quant/solver.h"

/* With memory to spare, each chunk of an arena keeps the largest size that was ever asked of it. */
#define SCRATCH_SLACK 1.3
/* For what is not counted: norms, biases, indices and alignment. */
#define SMALL_SHARE 0.02
#define SMALL_BYTES 131072

typedef struct {
    const qd_input_sizes *job;
    const qd_arch *arch;
    const qd_rates *rates;
    double work; /* bytes of a value */
    qd_footprint found;
    /* Throughout the stage that is being counted: */
    double kept;   /* on the device, out of what is spare */
    double mapped; /* on the host */
} tally;

static void hold(tally *t, double lasting, double scratch, const char *advice) {
    qd_footprint *found = &t->found;
    scratch += t->job->merging_bytes; /* weights may be read at any time */
    double least = ceil((lasting + scratch) * (1 + SMALL_SHARE)) + SMALL_BYTES;
    if (least > found->least) {
        found->least = least;
        found->advice = advice;
    }
    double roomy = t->kept + lasting + SCRATCH_SLACK * scratch;
    double device = fmax(fmin(roomy, (double)found->budget.bytes), least);
    found->device = fmax(found->device, device);
    found->host = fmax(found->host, t->mapped + t->rates->on_host * device);
}

/* Each layer's use of each linear. */
#define EACH_USE(shape, arch, range)                                                               \
    for (int32_t place = (range).first * QD_SITES;                                                 \
         place < ((range).first + (range).count) * QD_SITES; place++)                              \
        for (qd_place_shape shape = qd_shape_at(arch, place); (shape).rows; (shape).rows = 0)

static double weights_of(qd_place_shape shape) {
    return (double)(shape.rows * shape.cols);
}

double qd_linears_bytes(const qd_input_sizes *job, const qd_rates *rates, qd_layer_range range,
                        bool packed) {
    double bytes = 0;
    EACH_USE (shape, &job->arch, range) {
        qd_grid grid = qd_grid_at(&job->recipe, shape);
        double each = (double)rates->work_size;
        if (packed && grid.bits)
            each = grid.bits / 8.0 +
                   (grid.symmetric ? 4.0 : 8.0) / (double)qd_grid_group(grid, shape.cols);
        bytes += shape.layer == place / QD_SITES ? each * weights_of(shape) : 0;
    }
    return bytes;
}

/* The most weights in one linear, or in one of its experts. */
static double largest(const tally *t, qd_layer_range block, bool one_expert) {
    double most = 0;
    EACH_USE (shape, t->arch, block)
        most = fmax(most, weights_of(shape) / (one_expert ? shape.experts : 1));
    return most;
}

/* Of a block's transforms and clips, each once. */
static double parameter_bytes(const tally *t, qd_layer_range block) {
    double floats = 0;
    EACH_USE (shape, t->arch, block) {
        qd_transform factors = qd_factors_of(shape.spec);
        if (shape.layer == place / QD_SITES && t->job->recipe.transform != QD_NO_TRANSFORM)
            floats += (double)(factors.a * factors.a + factors.c * factors.c + shape.cols +
                               2 * shape.rows);
    }
    return 4 * floats;
}

static double block_bytes(const tally *t, qd_layer_range block, bool packed) {
    double routers = (double)block.count * t->arch->experts.count * t->arch->width * t->work;
    return qd_linears_bytes(t->job, t->rates, block, packed) + routers +
           packed * parameter_bytes(t, block);
}

/* A rotated read makes up to six fp32 copies of a module, or of a pass's embeddings. */
static double rotating_bytes(const tally *t, qd_layer_range block, double tokens) {
    double most = 2 * tokens * t->arch->width;
    EACH_USE (shape, t->arch, block)
        most = fmax(most, (shape.spec->ends_sublayer ? 6 : 2) * weights_of(shape) / shape.experts);
    return t->job->recipe.transform == QD_HADAMARD ? 4 * most : 0;
}

static double state_bytes(const tally *t, double tokens) {
    return 4 * tokens * (double)t->arch->state_width;
}

static double rope_bytes(const tally *t, qd_extent input) {
    return 8 * input.longest * t->arch->head_dim;
}

static double embedding_bytes(const tally *t) {
    return (double)t->arch->vocabulary * t->arch->width * t->job->value_size;
}

/* The most tokens that go through a layer together. */
static double pass_tokens(const tally *t, qd_extent input) {
    double most = fmax(qd_pass_rows(t->arch), input.longest);
    if (input.length == input.longest)
        most -= fmod(most, fmax(input.length, 1));
    return fmin(most, input.count * input.longest);
}

/* `advice`, if a pass would be smaller with shorter sequences. */
static const char *if_long(const tally *t, qd_extent input, const char *advice) {
    return input.longest > qd_pass_rows(t->arch) ? advice : NULL;
}

static double visits_of(const tally *t, qd_place_shape shape) {
    return (shape.site >= QD_EXPERT_GATE_UP) ? t->arch->experts.router.top_k : 1;
}

/* Per token, what a linear leaves in scratch: its input in each form, and its output. */
static double site_bytes(const tally *t, qd_place_shape shape, bool quantized) {
    const qd_recipe *recipe = &t->job->recipe;
    bool routed = (shape.site >= QD_EXPERT_GATE_UP);
    bool changed = recipe->assignment->activations.bits || recipe->transform == QD_LEARNED;
    double inputs = 1 + quantized * (changed + (recipe->centred && !routed));
    double outputs = routed || !shape.spec->ends_sublayer;
    double values = inputs * (double)shape.cols + outputs * (double)shape.rows / shape.experts;
    double routing = 2 * t->work * t->arch->width + 4.0 * t->arch->experts.count;
    return visits_of(t, shape) * values * t->work + (shape.site == QD_EXPERT_GATE_UP) * routing;
}

/* Per token, in a pass that keeps tapes. */
static double taped_bytes(const tally *t, qd_layer_range block, bool quantized) {
    double bytes = 0;
    EACH_USE (shape, t->arch, block)
        bytes += site_bytes(t, shape, quantized);
    return bytes;
}

/* Per token, in a plain pass, which gives scratch back after each half of a layer. Attention's half
 * may also gather the wanted rows. */
static double plain_bytes(const tally *t, qd_layer_range block, bool quantized) {
    double halves[] = {state_bytes(t, 1) + t->work * t->arch->heads * t->arch->head_dim, 0};
    EACH_USE (shape, t->arch, ((qd_layer_range){block.first, 1}))
        halves[shape.site >= QD_GATE_UP] += site_bytes(t, shape, quantized);
    return fmax(halves[0], halves[1]);
}

/* Per token, what gradients add to the tapes, and the larger half of one layer's backward pass. */
static double gradient_bytes(const tally *t, qd_layer_range block) {
    double bytes = 8.0 * t->arch->width * block.count, halves[2] = {0};
    EACH_USE (shape, t->arch, block) {
        double inputs = visits_of(t, shape) * (double)shape.cols;
        double heads = shape.site == QD_QKV ? (double)shape.rows * t->work : 0;
        bytes += inputs /* codes */ + (shape.spec->first_use->query_norm != NULL) * heads;
        if (place / QD_SITES == block.first)
            halves[shape.site >= QD_GATE_UP] += inputs * t->work + heads;
    }
    return bytes + fmax(halves[0], halves[1]) + t->work * t->arch->width;
}

/* A packed weight is unpacked for each product, unless that runs on integers. */
static double unpacking_bytes(const tally *t, qd_layer_range block) {
    const qd_assignment *scheme = t->job->recipe.assignment;
    return qd_multiplies_codes(scheme->activations, scheme->nominal.grid)
               ? 0
               : largest(t, block, true) * t->work;
}

/* A model that streams its weights, beside `beside` bytes of scratch: one pass through each block,
 * then `models` sets of logits for up to `rows`. The reference rounds each linear as it is read. */
static void hold_running(tally *t, bool packed, qd_extent input, double beside, double rows,
                         double models, const char *advice) {
    double tokens = pass_tokens(t, input), ropes = models * rope_bytes(t, input);
    bool reference = packed && t->job->options->evaluation.reference;
    for (int32_t i = 0; i < t->arch->block_count; i++) {
        qd_layer_range block = qd_block_layers(t->arch, i);
        double passing =
            tokens * plain_bytes(t, block, packed) + packed * unpacking_bytes(t, block);
        double rounding = reference * largest(t, block, false) * (t->work + 1);
        hold(t, ropes + block_bytes(t, block, packed),
             beside + state_bytes(t, tokens) + fmax(passing, rounding), if_long(t, input, advice));
    }
    hold(t, ropes,
         beside + models * 4 * fmin(rows, QD_LOGIT_ROWS) * t->arch->vocabulary +
             fmin(t->arch->vocabulary, QD_HEAD_ROWS) * t->arch->width * t->work,
         if_long(t, input, advice));
}

static double resident_bytes(const tally *t, bool packed, double share) {
    double whole = (double)t->arch->vocabulary * t->arch->width * t->work +
                   qd_linears_bytes(t->job, t->rates, (qd_layer_range){0, t->arch->layers}, packed);
    return fmin(whole, share * (double)t->found.budget.weights);
}

static qd_extent canvas_of(qd_extent prompts, const qd_text_options *section) {
    double window = section->window;
    return (qd_extent){prompts.count, prompts.length + window, prompts.longest + window};
}

/* A causal model keeps every layer's keys and values; the other kind its windows' outputs, twice.
 */
static void hold_decoding(tally *t, bool packed, qd_extent prompts, const qd_text_options *section,
                          double models, const char *advice) {
    const qd_arch *arch = t->arch;
    qd_extent canvas = canvas_of(prompts, section);
    double tokens = pass_tokens(t, canvas);
    double rows = fmin(tokens, prompts.count * (qd_is_autoregressive(arch) ? 1 : section->window));
    double cache =
        tokens * arch->layers * 2 * arch->kv_heads * arch->head_dim * qd_is_autoregressive(arch);
    hold_running(t, packed, canvas, (cache + 2 * rows * arch->width) * t->work, rows, models,
                 advice);
}

static void count_decoding(tally *t, bool packed, const qd_text_options *section,
                           const char *advice) {
    t->kept = resident_bytes(t, packed, 1);
    t->mapped = embedding_bytes(t); /* rows are picked from it, and their pages then stay */
    hold_decoding(t, packed, t->job->prompts, section, 1, advice);
}

/* The scratch of one solve: see round.c. */
static double solver_bytes(const tally *t, qd_place_shape shape) {
    qd_rounding rounding = t->job->recipe.rounding;
    double count = qd_solved_together(shape.spec->shape),
           weights = count * weights_of(shape) / shape.experts;
    double hessians = 4 * count * (double)(shape.cols * shape.cols);
    double pooled = hessians + (rounding.correction ? 4 * weights : 0);
    double judging = t->work * weights + fmax(4 * weights, hessians);
    return rounding.correction == QD_BEST_CORRECTED
               ? 2 * pooled + hessians + fmax(5 * weights, judging)
               : fmax(pooled + hessians + 5 * weights, judging);
}

static void hold_gptq(tally *t, qd_layer_range block, qd_extent samples, double lasting) {
    const qd_recipe *recipe = &t->job->recipe;
    qd_rounding rounding = recipe->rounding;
    bool corrected = rounding.correction;
    const char *shorter = if_long(t, samples, "lower calibration.length");
    const char *simpler = corrected ? "set correction to \"none\"" : "set rounding to \"nearest\"";
    double tokens = pass_tokens(t, samples), states = t->kept, together = 0;
    double tapes = taped_bytes(t, block, true) + corrected * taped_bytes(t, block, false) +
                   state_bytes(t, 1 + corrected);
    EACH_USE (shape, t->arch, block) {
        if (!qd_grid_at(recipe, shape).bits || shape.layer != place / QD_SITES)
            continue;
        double each = (double)qd_statistics_bytes(shape.spec, rounding);
        double run = each * qd_solved_together(shape.spec->shape);
        together = each * shape.experts + (rounding.sequential ? 0 : together);
        t->kept = states + fmax(fmin(together, (double)t->found.budget.statistics) - run, 0);
        double gaps =
            (1 + recipe->centred) * (double)shape.cols + (double)shape.rows / shape.experts;
        double adding = visits_of(t, shape) * ((double)shape.cols + corrected * gaps) * t->work;
        hold(t, lasting + run,
             tokens * (tapes + adding) + rounding.sequential * unpacking_bytes(t, block),
             shorter ? shorter : simpler);
        hold(t, lasting + run, solver_bytes(t, shape), simpler);
    }
    t->kept = states;
}

/* A trainer has each weight's rounding and its gradient, its codes, and six more arrays of
 * parameters. */
static void hold_training(tally *t, qd_layer_range block, qd_extent samples, double lasting) {
    double count = fmin(t->job->recipe.training.batch, samples.count);
    double batch = count * samples.longest, tokens = pass_tokens(t, samples);
    double codes = largest(t, block, false);
    double step = batch * (taped_bytes(t, block, true) + gradient_bytes(t, block));
    lasting += 2 * block_bytes(t, block, false) + 6 * parameter_bytes(t, block);
    hold(t, lasting, state_bytes(t, 2 * batch) + fmax(step, codes),
         count > 1 ? "lower calibration.batch" : "lower calibration.length");
    hold(t, lasting, fmax(tokens * (state_bytes(t, 2) + plain_bytes(t, block, true)), codes),
         if_long(t, samples, "lower calibration.length"));
}

static void hold_block(tally *t, qd_layer_range block, qd_extent samples) {
    const qd_recipe *recipe = &t->job->recipe;
    bool taught = samples.count && qd_calibration_depths(recipe) > 1;
    double tokens = pass_tokens(t, samples);
    double lasting = (1 + taught) * block_bytes(t, block, false) + block_bytes(t, block, true) +
                     parameter_bytes(t, block) + rope_bytes(t, samples) +
                     4 * samples.count * samples.longest;
    double passing = fmax(taught * taped_bytes(t, block, true), plain_bytes(t, block, true));
    hold(t, lasting, state_bytes(t, tokens) + rotating_bytes(t, block, tokens), NULL);
    hold(t, lasting, tokens * (state_bytes(t, 1) + passing) + unpacking_bytes(t, block),
         if_long(t, samples, "lower calibration.length"));
    /* A transform is put into a copy of the weight; rounding to nearest takes only the codes. */
    hold(t, lasting,
         largest(t, block, false) * (recipe->transform == QD_NO_TRANSFORM ? 1 : t->work), NULL);
    if (recipe->transform == QD_LEARNED)
        hold_training(t, block, samples, lasting);
    if (recipe->rounding.gptq)
        hold_gptq(t, block, samples, lasting);
}

static void count_quantizing(tally *t) {
    const qd_input_sizes *job = t->job;
    qd_extent samples = job->samples;
    double states =
        qd_calibration_depths(&job->recipe) * state_bytes(t, samples.count * samples.length);
    bool kept = qd_budget_keep_states(&t->found.budget, (int64_t)states);
    t->kept = kept * states;
    t->found.files = !kept * states;
    for (int32_t i = 0; i < t->arch->block_count; i++) {
        qd_layer_range block = qd_block_layers(t->arch, i);
        t->mapped = block_bytes(t, block, true) + (samples.count ? embedding_bytes(t) : 0) +
                    !t->rates->on_host * t->found.files;
        hold_block(t, block, samples);
    }

    /* The embedding and the head are in memory while they are written. A rotation or GGUF takes
     * them through the device in pieces. */
    bool rotated = job->recipe.transform == QD_HADAMARD;
    double values = (double)t->arch->vocabulary * t->arch->width;
    t->kept = 0;
    t->mapped = embedding_bytes(t) * (t->arch->tied && !rotated ? 1 : 2);
    hold(t, 0,
         4 * fmax(rotated * 3 * fmin(values, 4096.0 * t->arch->width),
                  job->gguf * fmin(values, 1 << 22)),
         NULL);
}

/* Two models' outputs at `rows` of the input, and then their logits. */
static void hold_comparing(tally *t, qd_extent input, double rows, const char *advice) {
    for (int packed = 0; packed < 2; packed++)
        hold_running(t, packed, input, 3 * rows * t->arch->width * t->work, rows, 2, advice);
}

/* The errors of layers keep four states, and tapes. */
static void hold_layers(tally *t, qd_extent input, const char *advice) {
    double tokens = pass_tokens(t, input), states = state_bytes(t, 4 * tokens);
    double ropes = 3 * rope_bytes(t, input);
    for (int32_t i = 0; i < t->arch->block_count; i++) {
        qd_layer_range block = qd_block_layers(t->arch, i);
        double exact =
            fmax(tokens * plain_bytes(t, block, false), rotating_bytes(t, block, tokens));
        double taped = tokens * taped_bytes(t, block, true) + unpacking_bytes(t, block);
        hold(t, ropes + block_bytes(t, block, false), states + exact, if_long(t, input, advice));
        hold(t, ropes + block_bytes(t, block, true), states + taped, if_long(t, input, advice));
    }
}

static void count_evaluation(tally *t) {
    const qd_text_options *section = &t->job->options->evaluation.text;
    static const char by_length[] = "lower evaluation.length",
                      by_window[] = "lower evaluation.window or evaluation.prompt_length";
    const qd_input_sizes *job = t->job;
    bool causal = qd_is_autoregressive(t->arch), own_text = job->options->evaluation.own_text;
    qd_extent prompts = job->evaluation_prompts, canvas = canvas_of(prompts, section);
    double window = section->window;
    t->kept = resident_bytes(t, false, 0.75) + resident_bytes(t, true, 0.25);
    t->mapped = 2 * embedding_bytes(t) + !causal * 4 * prompts.count * window * t->arch->width;

    qd_extent scored = job->evaluation_samples;
    double draws = causal ? 1 : t->job->options->evaluation.draws,
           rows = pass_tokens(t, scored) * draws;
    scored.count *= draws;
    hold_comparing(t, scored, rows, by_length);
    for (int packed = 0; packed < 2 && (!causal || (own_text && job->has_answers)); packed++)
        hold_decoding(t, packed, prompts, section, 2, by_window);
    if (!causal) {
        double shown = own_text ? fmin(t->job->options->evaluation.trajectories, prompts.count) : 1;
        qd_extent replayed = canvas;
        replayed.count = fmax(shown, section->steps);
        hold_comparing(t, replayed, shown * window, by_window);
    }
    hold_layers(t, causal ? scored : canvas, causal ? by_length : by_window);
}

static qd_footprint count(const qd_input_sizes *job, const qd_rates *rates, double least) {
    tally t = {.job = job, .arch = &job->arch, .rates = rates, .work = (double)rates->work_size};
    qd_needs needs = {.limit = job->options->memory_limit,
                      .least = (int64_t)least,
                      .workspace = qd_workspace_bytes(job, rates)};
    t.found.budget = qd_budget_of(rates->device_bytes, rates->on_host, needs);
    if (job->options->type == QD_GENERATE)
        count_decoding(&t, job->recipe.assignment->nominal.grid.bits, &job->options->generation,
                       "lower window");
    else if (job->prompts.count)
        count_decoding(&t, false, &job->options->probe.text,
                       "lower probe.window or probe.prompt_length");
    if (job->options->type == QD_QUANTIZE)
        count_quantizing(&t);
    if (job->evaluation_samples.count || job->evaluation_prompts.count)
        count_evaluation(&t);
    return t.found;
}

/* The least does not depend on the budget, but the budget does on the least. */
qd_footprint qd_footprint_of(const qd_input_sizes *job, const qd_rates *rates) {
    return count(job, rates, count(job, rates, 0).least);
}
