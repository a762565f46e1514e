#include "core/eval/perplexity.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/statistics.h"
#include "core/model/denoise.h"
#include "kernels/math/random.h"

/* Tokens to predict, each with the sample that it counts toward and its share of that sample. */
typedef struct {
    qd_sequences inputs;
    int32_t count, *rows, *samples;
    qd_draw *targets;
    double *shares;
} questions;

static void ask(questions *q, int32_t row, int32_t target, int32_t sample, double share) {
    q->rows[q->count] = row;
    q->targets[q->count].target = target;
    q->samples[q->count] = sample;
    q->shares[q->count++] = share;
}

static void ask_causally(questions *q, const int32_t *tokens, int32_t length, int32_t sample) {
    int32_t start = qd_sequences_rows(&q->inputs);
    qd_sequences_add_copy(&q->inputs, tokens, length);
    for (int32_t i = 1; i < length; i++)
        ask(q, start + i - 1, tokens[i], sample, 1.0 / (length - 1));
}

/* Masks k of the n tokens after the first. Over the draws, k is spread evenly on 1 .. n. */
static void ask_with_masks(questions *q, const qd_arch *arch, const int32_t *tokens, int32_t length,
                           int32_t sample, int32_t draws) {
    int32_t n = length - 1;
    uint64_t key = qd_key(0, (uint64_t)sample);
    QD_AUTOFREE int32_t *order = QD_NEW(int32_t, n);
    for (int32_t draw = 0; draw < draws; draw++) {
        int32_t k = 1 + (int32_t)((draw + (double)qd_uniform(key)) / draws * n);
        int32_t *input = qd_sequences_add(&q->inputs, length);
        qd_permute(order, n, qd_key(key, (uint64_t)draw));
        input[0] = tokens[0];
        for (int32_t i = 1; i < length; i++) {
            input[i] = order[i - 1] < k ? arch->mask_token : tokens[i];
            if (order[i - 1] < k)
                ask(q, qd_predicting_row(arch, &q->inputs, q->inputs.count - 1, length - i),
                    tokens[i], sample, 1.0 / k / draws);
        }
    }
}

typedef struct {
    double *teacher, *quantized, *kl; /* per sample, in nats per token */
} scores;

static void score(scores s, const questions *q, qd_model *teacher, qd_model *quantized) {
    QD_AUTOFREE qd_choice *choices = QD_NEW(qd_choice, 2 * q->count);
    QD_AUTOFREE qd_distance *distances = QD_NEW(qd_distance, q->count);
    qd_mark mark = qd_scratch_mark(teacher->device);
    qd_prediction first = {teacher, qd_model_hidden(teacher, &q->inputs, q->rows, q->count),
                           choices};
    qd_prediction second = {quantized, qd_model_hidden(quantized, &q->inputs, q->rows, q->count),
                            choices + q->count};
    qd_predict_pair(distances, first, second, q->targets);
    qd_scratch_rewind(teacher->device, mark);
    for (int32_t i = 0; i < q->count; i++) {
        s.teacher[q->samples[i]] -= q->shares[i] * first.choices[i].target_log_prob;
        s.quantized[q->samples[i]] -= q->shares[i] * second.choices[i].target_log_prob;
        s.kl[q->samples[i]] += q->shares[i] * distances[i].kl;
    }
}

/* Nothing predicts a sample's first token. */
static json_t *report(scores s, const qd_sequences *samples) {
    size_t count = (size_t)samples->count;
    qd_bounds nats = qd_interval(s.quantized, count);
    return json_pack(
        "{s:i, s:i, s:o, s:o, s:[oo], s:o, s:o, s:o, s:o}", "samples", samples->count, "tokens",
        qd_sequences_rows(samples) - samples->count, "teacher",
        qd_json_number(exp(qd_mean(s.teacher, count))), "quantized",
        qd_json_number(exp(qd_mean(s.quantized, count))), "interval", qd_json_number(exp(nats.low)),
        qd_json_number(exp(nats.high)), "kl", qd_json_number(qd_mean(s.kl, count)), "kl_interval",
        qd_interval_json(s.kl, count), "nats_per_sample", qd_json_numbers(s.quantized, count),
        "kl_per_sample", qd_json_numbers(s.kl, count));
}

typedef struct {
    qd_model *teacher, *quantized;
    const qd_sequences *samples;
    int32_t draws;
    scores scores;
} scoring;

static int32_t pass_size(void *context, int32_t first) {
    const scoring *all = context;
    return qd_sequences_pass(all->samples, first, all->teacher->arch).count;
}

static void score_pass(void *context, int32_t first, qd_progress progress) {
    (void)progress;
    const scoring *all = context;
    const qd_arch *arch = all->teacher->arch;
    qd_sequences pass = qd_sequences_pass(all->samples, first, arch);
    int64_t most = (int64_t)qd_sequences_rows(&pass) * QD_MAX(all->draws, 1);
    QD_AUTOFREE int32_t *rows = QD_NEW(int32_t, most);
    QD_AUTOFREE int32_t *samples = QD_NEW(int32_t, most);
    QD_AUTOFREE qd_draw *targets = QD_NEW(qd_draw, most);
    QD_AUTOFREE double *shares = QD_NEW(double, most);
    questions q = {{0}, 0, rows, samples, targets, shares};
    for (int32_t i = 0; i < pass.count; i++)
        if (qd_is_autoregressive(arch))
            ask_causally(&q, pass.tokens + pass.starts[i], qd_sequence_length(&pass, i), first + i);
        else
            ask_with_masks(&q, arch, pass.tokens + pass.starts[i], qd_sequence_length(&pass, i),
                           first + i, all->draws);
    score(all->scores, &q, all->teacher, all->quantized);
    qd_sequences_free(&q.inputs);
}

json_t *qd_perplexity(qd_model *teacher, qd_model *quantized, const qd_sequences *samples,
                      int32_t draws, const char *journal, qd_progress progress) {
    int64_t count = samples->count;
    QD_AUTOFREE double *values = QD_NEW(double, 3 * count);
    scores s = {values, values + count, values + 2 * count};
    qd_journal_run(journal,
                   (qd_pieces){samples->count,
                               1,
                               pass_size,
                               score_pass,
                               &(scoring){teacher, quantized, samples, draws, s},
                               {{s.teacher, 8}, {s.quantized, 8}, {s.kl, 8}}},
                   progress);
    return report(s, samples);
}
