/* To second order, KL is half the mean square of the change to a random gradient's loss, if the
 * gradient's covariance at the logits is that of a one-hot draw from the model's own distribution.
 * The difference of two such draws has that covariance twice over, and needs no softmax. So the
 * samples go forward through the teacher, with each block's input kept, and such a gradient goes
 * back, past a meter on each linear. */
#include "core/quant/prices.h"

#include "core/base/memory.h"
#include "core/model/predict.h"
#include "core/quant/stream.h"
#include "kernels/math/random.h"

enum { FEWEST_TOKENS = 2048, MOST_TOKENS = 8192, FEWEST_SAMPLES = 16, DRAWS = 4 };

/* A quarter of the tokens, in samples that are spread by the golden ratio, which keeps step with no
 * order of kinds. A causal model's are cut short, so that there can be more of them. */
qd_price_text qd_price_text_of(const qd_sequences *samples, const float *token_weights,
                               const qd_arch *arch) {
    bool causal = qd_is_autoregressive(arch);
    int32_t all = qd_sequences_rows(samples), offered = 0;
    int32_t wanted = QD_MIN(QD_MAX(all / 4, FEWEST_TOKENS), MOST_TOKENS);
    int32_t longest = causal ? wanted / FEWEST_SAMPLES : INT32_MAX;
    for (int32_t i = 0; i < samples->count; i++)
        offered += QD_MIN(qd_sequence_length(samples, i), longest);
    qd_price_text text = {.weights = QD_NEW(float, offered)};
    size_t width = samples->signals ? (size_t)arch->width : 0;
    text.samples.signals = width ? QD_NEW(float, offered *width) : NULL;
    for (int32_t i = 0; i < samples->count; i++) {
        if (fmod(i * 0.6180339887, 1) * offered >= wanted)
            continue;
        int32_t length = QD_MIN(qd_sequence_length(samples, i), longest);
        float *weights = text.weights + qd_sequences_rows(&text.samples);
        /* What a causal model says after one token is seldom used, and can be very fragile. */
        for (int32_t j = causal && length > 1; j < length; j++)
            weights[j] = token_weights ? token_weights[samples->starts[i] + j] : 1;
        if (width)
            memcpy(text.samples.signals + (size_t)(weights - text.weights) * width,
                   samples->signals + (size_t)samples->starts[i] * width,
                   (size_t)length * width * 4);
        qd_sequences_add_copy(&text.samples, samples->tokens + samples->starts[i], length);
    }
    return text;
}

void qd_price_text_free(qd_price_text *text) {
    qd_sequences_free(&text->samples);
    free(text->weights);
}

typedef struct {
    const qd_pricing *job;
    const qd_arch *arch;
    qd_device *device;
    qd_stream stream;
    qd_states kept; /* each block's input in turn, then the output, which its gradient replaces */
    double mass;    /* the sum of the tokens' weights */
    json_t *prices;
} pricer;

static qd_states states_at(const pricer *p, int32_t depth) {
    int64_t rows = qd_sequences_rows(p->stream.samples);
    return (qd_states){qd_mat_rows(p->kept.rows, depth * rows, rows), p->kept.in_file};
}

static void go_forward(const pricer *p, int32_t index) {
    qd_block *block = qd_block_load(p->device, p->job->teacher, index);
    qd_stream_copy(&p->stream, states_at(p, index + 1), states_at(p, index));
    qd_stream_advance(&p->stream, states_at(p, index + 1), block, &(int32_t){0},
                      block->spec->sublayer_count);
    qd_block_free(block);
}

/* Draws tokens for some rows from `first` on, and writes the gradient of the head's input. */
static void draw_gradient(const pricer *p, qd_meter *meter, qd_model *model, qd_mat d_hidden,
                          qd_mat hidden, int64_t first, int32_t *drawn) {
    qd_device *device = p->device;
    int64_t rows = hidden.rows, count = rows * DRAWS;
    qd_mark mark = qd_scratch_mark(device);
    QD_AUTOFREE qd_draw *draws = QD_NEW(qd_draw, count);
    QD_AUTOFREE qd_choice *choices = QD_NEW(qd_choice, count);
    for (int64_t i = 0; i < count; i++)
        draws[i].key =
            qd_key(qd_key(p->job->seed, (uint64_t)(i / rows)), (uint64_t)(first + i % rows));
    const qd_draw *asked = qd_arena_copy(&device->scratch, draws, (size_t)count * sizeof *draws);
    qd_choice *made = qd_arena_copy(&device->scratch, choices, (size_t)count * sizeof *choices);
    qd_mat logits = qd_model_logits(model, hidden);
    for (int64_t at = 0; at < count; at += rows)
        device->ops->choose(made + at, logits, asked + at, 1);
    qd_device_read(device, choices, made, (size_t)count * sizeof *choices);
    qd_scratch_rewind(device, mark);

    /* Each row's draws pair off, and a pair of the same token cancels. */
    QD_AUTOFREE float *shares = QD_NEW(float, count);
    for (int64_t i = 0; i < count; i++) {
        int64_t row = i / DRAWS, turn = i % DRAWS;
        drawn[i] = choices[turn * rows + row].token;
        if (drawn[i] != choices[(turn ^ 1) * rows + row].token)
            shares[i] =
                (turn % 2 ? -1.0F : 1.0F) * sqrtf(p->job->text.weights[first + row] / DRAWS);
    }
    qd_mat picked = qd_scratch(device, QD_F32, count, hidden.cols);
    p->job->teacher->read(p->job->teacher, device, picked, qd_spec_name(meter->spec).text,
                          (qd_rows){.list = drawn});
    device->ops->mix(d_hidden, picked, NULL,
                     qd_arena_copy(&device->scratch, shares, (size_t)count * 4), DRAWS, false);
    QD_AUTOFREE float *inputs = qd_meter_add_inputs(meter, hidden);
    QD_AUTOFREE float *sizes = qd_row_squares(device, picked);
    for (int64_t i = 0; i < count; i++)
        meter->exposures[0] += (double)inputs[i / DRAWS] * sizes[i] * shares[i] * shares[i];
    qd_scratch_rewind(device, mark);
}

/* Replaces the last states by their gradient. `drawn` gets DRAWS tokens for each of them. */
static void turn_round(const pricer *p, qd_meter *meter, int32_t *drawn) {
    qd_device *device = p->device;
    const qd_arch *arch = p->arch;
    qd_states last = states_at(p, arch->block_count);
    qd_model *model = qd_model_new(device, p->job->teacher, p->stream.statistics_bytes);
    for (qd_pass pass = {0}; qd_stream_next(&p->stream, &pass);) {
        qd_mat state = qd_pass_open(&pass, last), x = qd_residual(arch, state);
        qd_mat hidden = qd_scratch(device, device->work, x.rows, x.cols);
        qd_mat d_hidden = qd_scratch(device, QD_F32, x.rows, x.cols);
        device->ops->norm(hidden, x, model->final_norm, x.cols, arch->epsilon);
        for (int64_t at = 0; at < x.rows; at += QD_LOGIT_ROWS)
            draw_gradient(p, meter, model, qd_mat_block(d_hidden, at, 0, QD_LOGIT_ROWS, x.cols),
                          qd_mat_block(hidden, at, 0, QD_LOGIT_ROWS, x.cols), pass.first + at,
                          drawn + (pass.first + at) * DRAWS);
        device->ops->norm_backward(d_hidden, d_hidden, x, model->final_norm, x.cols, arch->epsilon,
                                   false);
        if (state.cols > x.cols)
            device->ops->zero(state);
        device->ops->copy(x, d_hidden);
        qd_pass_write(&pass, last, state);
    }
    qd_model_free(model);
}

static void add_prices(const pricer *p, const qd_meter *meter, qd_mat sample) {
    if (p->job->wanted[meter->spec->index])
        json_object_set_new(p->prices, qd_first_module(meter->spec).text,
                            qd_meter_prices(meter, sample, &p->job->list, p->mass));
}

static void go_back(const pricer *p, int32_t index) {
    qd_device *device = p->device;
    qd_block *block = qd_block_load(device, p->job->teacher, index);
    QD_AUTOFREE qd_meter *meters = QD_NEW(qd_meter, block->linear_count);
    QD_AUTOFREE qd_tape *tapes = qd_tapes_new(block->spec);
    for (int32_t i = 0; i < block->linear_count; i++)
        if (p->job->wanted[block->linears[i].spec->index])
            qd_meter_attach(&meters[i], &block->arena, &block->linears[i]);
    qd_states gradients = states_at(p, p->arch->block_count);
    for (qd_pass pass = {0}; qd_stream_next(&p->stream, &pass);) {
        qd_block_forward(block, &pass.batch, qd_pass_copy(&pass, states_at(p, index)),
                         (qd_run){.tapes = tapes, .for_gradients = true});
        qd_mat gradient = qd_pass_open(&pass, gradients);
        qd_block_backward(block, &pass.batch, gradient, tapes, true);
        qd_pass_write(&pass, gradients, gradient);
    }
    for (int32_t i = 0; i < block->linear_count; i++) {
        qd_mark mark = qd_scratch_mark(device);
        if (meters[i].spec)
            add_prices(p, &meters[i], qd_meter_sample(device, &block->linears[i]));
        qd_scratch_rewind(device, mark);
    }
    qd_block_free(block);
}

/* The exposure of some of the first state's columns to errors of their own size, in no particular
 * direction. */
static double lookup_exposure(const pricer *p, int64_t first, int64_t cols) {
    double exposure = 0;
    for (qd_pass pass = {0}; qd_stream_next(&p->stream, &pass);) {
        qd_mat x = qd_mat_cols(qd_pass_open(&pass, states_at(p, 0)), first, cols);
        qd_mat d_x =
            qd_mat_cols(qd_pass_open(&pass, states_at(p, p->arch->block_count)), first, cols);
        QD_AUTOFREE float *sizes = qd_row_squares(p->device, x);
        QD_AUTOFREE float *slopes = qd_row_squares(p->device, d_x);
        for (int64_t i = 0; i < pass.rows; i++)
            exposure += (double)sizes[i] * slopes[i] / (double)x.cols;
    }
    return exposure;
}

/* A table is tried on rows that are used: those of evenly spaced `tokens`. */
static void price_table(const pricer *p, const qd_meter *meter, const int32_t *tokens,
                        int64_t count) {
    int32_t rows[QD_METER_ROWS];
    for (int64_t i = 0; i < QD_METER_ROWS; i++)
        rows[i] = tokens[(2 * i + 1) * count / (2 * (int64_t)QD_METER_ROWS)];
    qd_mark mark = qd_scratch_mark(p->device);
    qd_mat sample = qd_scratch(p->device, QD_F32, QD_METER_ROWS, meter->spec->shape.cols);
    p->job->teacher->read(p->job->teacher, p->device, sample, qd_spec_name(meter->spec).text,
                          (qd_rows){.list = rows});
    add_prices(p, meter, sample);
    qd_scratch_rewind(p->device, mark);
}

/* The table's rows are about half of each layer's input, by their squares. */
static void price_layer_inputs(const pricer *p) {
    qd_meter meter = {.device = p->device, .spec = p->arch->layer_inputs.table};
    meter.lookup_exposure =
        lookup_exposure(p, p->arch->layer_inputs.carried, meter.spec->shape.cols) / 2;
    price_table(p, &meter, p->stream.samples->tokens, qd_sequences_rows(p->stream.samples));
}

static void measure(const pricer *p, qd_arena *arena, qd_progress progress) {
    enum { BACKWARD_COST = 4 }; /* in forward passes */
    qd_device *device = p->device;
    const qd_sequences *samples = p->stream.samples;
    int32_t blocks = p->arch->block_count;
    int64_t rows = qd_sequences_rows(samples), total = (int64_t)(1 + BACKWARD_COST) * blocks;
    for (qd_pass pass = {0}; qd_stream_next(&p->stream, &pass);)
        qd_pass_embed(&pass, &p->stream, p->job->teacher, states_at(p, 0));
    qd_turns forward = {0}, backward = {0};
    for (int32_t i = 0; i < blocks; i++) {
        qd_progress_report(progress, i, total);
        QD_TURN (device, &forward, device->count ? device->block_kinds[i] : 0)
            go_forward(p, i);
    }
    qd_meter head = qd_meter_of(arena, qd_arch_head(p->arch));
    QD_AUTOFREE int32_t *drawn = QD_NEW(int32_t, rows * DRAWS);
    turn_round(p, &head, drawn);
    for (int32_t i = blocks - 1; i >= 0; i--) {
        QD_TURN (device, &backward, device->count ? device->block_kinds[i] : 0)
            go_back(p, i);
        qd_progress_report(progress, total - (int64_t)BACKWARD_COST * i, total);
    }
    qd_meter embedding = {.device = device, .spec = p->arch->embedding};
    (p->arch->tied ? &head : &embedding)->lookup_exposure = lookup_exposure(p, 0, p->arch->width);
    price_table(p, &head, drawn, rows * DRAWS);
    if (!p->arch->tied)
        price_table(p, &embedding, samples->tokens, rows);
    if (p->arch->layer_inputs.table)
        price_layer_inputs(p);
}

json_t *qd_prices(qd_pricing *job, qd_progress progress, qd_error *err) {
    qd_device *device = job->device;
    const qd_arch *arch = &job->teacher->arch;
    qd_rope rope = {.arch = arch, .arena = {device}};
    qd_arena arena = {device};
    pricer p = {.job = job,
                .arch = arch,
                .device = device,
                .stream = {.device = device, .samples = &job->text.samples, .rope = &rope}};
    int64_t tokens = qd_sequences_rows(&job->text.samples), rows = tokens * (arch->block_count + 1);
    for (int64_t i = 0; i < tokens; i++)
        p.mass += job->text.weights[i];
    qd_budget budget = device->budget;
    bool kept = qd_budget_keep_states(&budget, 4 * rows * arch->state_width);
    p.stream.statistics_bytes = budget.statistics; /* here, for keeping the head */
    job->file_bytes = kept ? 0 : 4 * rows * arch->state_width;
    if (!qd_states_new(&p.kept, &arena, kept, job->folder, rows, arch->state_width, err))
        return NULL;
    p.prices = json_object();
    measure(&p, &arena, progress);
    qd_states_unmap(device, p.kept);
    qd_arena_free(&arena);
    qd_arena_free(&rope.arena);
    qd_arena_free(&device->scratch);
    return p.prices;
}
