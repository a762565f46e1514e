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

static int32_t first_scored(int32_t length, int32_t lead) {
    return QD_MAX(QD_MIN(lead, length - 1), 1);
}

int64_t qd_scored_tokens(const qd_sequences *samples, int32_t lead) {
    int64_t count = qd_sequences_rows(samples);
    for (int32_t i = 0; i < samples->count; i++)
        count -= first_scored(qd_sequence_length(samples, i), lead);
    return count;
}

static void ask_causally(questions *q, const int32_t *tokens, int32_t length, int32_t sample,
                         int32_t lead) {
    int32_t start = qd_sequences_rows(&q->inputs), first = first_scored(length, lead);
    qd_sequences_add_copy(&q->inputs, tokens, length);
    for (int32_t i = first; i < length; i++)
        ask(q, start + i - 1, tokens[i], sample, 1.0 / (length - first));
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

/* A sample's, in nats per token. */
typedef struct {
    double nats[1 + QD_MOST_STUDENTS]; /* the teacher's are first */
    double kl[QD_MOST_STUDENTS];
} score;

static void add_scores(score *scores, const questions *q, qd_scored_models models) {
    int64_t asked = q->count;
    QD_AUTOFREE qd_choice *choices = QD_NEW(qd_choice, (1 + models.count) * asked);
    QD_AUTOFREE qd_distance *distances = QD_NEW(qd_distance, models.count * asked);
    qd_mark mark = qd_scratch_mark(models.teacher->device);
    qd_prediction predictions[1 + QD_MOST_STUDENTS];
    for (int32_t m = 0; m <= models.count; m++) {
        qd_model *model = m ? models.students[m - 1] : models.teacher;
        predictions[m] = (qd_prediction){model, qd_model_hidden(model, &q->inputs, q->rows, asked),
                                         choices + m * asked};
    }
    qd_predict_beside(distances, predictions, 1 + models.count, q->targets);
    qd_scratch_rewind(models.teacher->device, mark);
    for (int32_t i = 0; i < asked; i++) {
        score *s = &scores[q->samples[i]];
        for (int32_t m = 0; m <= models.count; m++)
            s->nats[m] -= q->shares[i] * choices[m * asked + i].target_log_prob;
        for (int32_t m = 0; m < models.count; m++)
            s->kl[m] += q->shares[i] * distances[m * asked + i].kl;
    }
}

static json_t *report(const score *scores, int32_t student, qd_scored_text text) {
    const qd_sequences *samples = text.samples;
    size_t count = (size_t)samples->count;
    QD_AUTOFREE double *teacher = QD_NEW(double, count);
    QD_AUTOFREE double *own = QD_NEW(double, count);
    QD_AUTOFREE double *kl = QD_NEW(double, count);
    for (size_t i = 0; i < count; i++) {
        teacher[i] = scores[i].nats[0];
        own[i] = scores[i].nats[1 + student];
        kl[i] = scores[i].kl[student];
    }
    qd_bounds nats = qd_interval(own, count);
    return json_pack("{s:i, s:I, s:o, s:o, s:[oo], s:o, s:o, s:o, s:o}", "samples", samples->count,
                     "tokens", (json_int_t)qd_scored_tokens(samples, text.lead), "teacher",
                     qd_json_number(exp(qd_mean(teacher, count))), "quantized",
                     qd_json_number(exp(qd_mean(own, count))), "interval",
                     qd_json_number(exp(nats.low)), qd_json_number(exp(nats.high)), "kl",
                     qd_json_number(qd_mean(kl, count)), "kl_interval", qd_interval_json(kl, count),
                     "nats_per_sample", qd_json_numbers(own, count), "kl_per_sample",
                     qd_json_numbers(kl, count));
}

typedef struct {
    qd_scored_models models;
    qd_scored_text text;
    score *scores;
} scoring;

static int32_t pass_size(void *context, int32_t first) {
    const scoring *all = context;
    return qd_sequences_pass(all->text.samples, first, all->models.teacher->arch).count;
}

static void score_pass(void *context, int32_t first, qd_progress progress) {
    (void)progress;
    const scoring *all = context;
    const qd_arch *arch = all->models.teacher->arch;
    qd_sequences pass = qd_sequences_pass(all->text.samples, first, arch);
    int64_t most = (int64_t)qd_sequences_rows(&pass) * QD_MAX(all->text.draws, 1);
    QD_AUTOFREE int32_t *rows = QD_NEW(int32_t, most);
    QD_AUTOFREE int32_t *samples = QD_NEW(int32_t, most);
    QD_AUTOFREE qd_draw *targets = QD_NEW(qd_draw, most);
    QD_AUTOFREE double *shares = QD_NEW(double, most);
    questions q = {{0}, 0, rows, samples, targets, shares};
    for (int32_t i = 0; i < pass.count; i++)
        if (qd_is_autoregressive(arch))
            ask_causally(&q, pass.tokens + pass.starts[i], qd_sequence_length(&pass, i), first + i,
                         all->text.lead);
        else
            ask_with_masks(&q, arch, pass.tokens + pass.starts[i], qd_sequence_length(&pass, i),
                           first + i, all->text.draws);
    add_scores(all->scores, &q, all->models);
    qd_sequences_free(&q.inputs);
}

json_t *qd_perplexity(qd_scored_models models, qd_scored_text text, const char *journal,
                      qd_progress progress) {
    const qd_sequences *samples = text.samples;
    QD_AUTOFREE score *scores = QD_NEW(score, samples->count);
    qd_journal_run(journal,
                   (qd_pieces){.items = samples->count,
                               .steps = 1,
                               .size = pass_size,
                               .make = score_pass,
                               .context = &(scoring){models, text, scores},
                               .columns = {{scores, sizeof *scores}}},
                   progress);
    json_t *reports = json_array();
    for (int32_t student = 0; student < models.count; student++)
        json_array_append_new(reports, report(scores, student, text));
    return reports;
}
