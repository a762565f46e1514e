#include "core/eval/perplexity.h"

#include "core/base/journal.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/questions.h"
#include "core/eval/statistics.h"
#include "kernels/math/random.h"

static int32_t first_scored(int32_t length, int32_t lead) {
    return QD_MAX(QD_MIN(lead, length - 1), 1);
}

int64_t qd_scored_tokens(const qd_sequences *samples, int32_t lead) {
    int64_t count = qd_sequences_rows(samples);
    for (int32_t i = 0; i < samples->count; i++)
        count -= first_scored(qd_sequence_length(samples, i), lead);
    return count;
}

/* A sample's, in nats per token. */
typedef struct {
    double nats[1 + QD_MOST_STUDENTS]; /* the teacher's are first */
    double kl[QD_MOST_STUDENTS];
} score;

static void add_scores(score *scores, const qd_questions *q, qd_scored_models models) {
    int64_t asked = q->count;
    QD_AUTOFREE qd_choice *choices = QD_NEW(qd_choice, (1 + models.count) * asked);
    QD_AUTOFREE qd_distance *distances = QD_NEW(qd_distance, models.count * asked);
    qd_model *all[1 + QD_MOST_STUDENTS] = {models.teacher};
    memcpy(all + 1, models.students, sizeof models.students);
    qd_questions_answer(choices, distances, q, all, 1 + models.count);
    for (int32_t i = 0; i < asked; i++) {
        score *s = &scores[q->items[i].owner];
        for (int32_t m = 0; m <= models.count; m++)
            s->nats[m] -= q->items[i].share * choices[m * asked + i].target_log_prob;
        for (int32_t m = 0; m < models.count; m++)
            s->kl[m] += q->items[i].share * distances[m * asked + i].kl;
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
    qd_questions q = {arch};
    for (int32_t i = 0; i < pass.count; i++) {
        int32_t length = qd_sequence_length(&pass, i);
        qd_questions_add(&q, (qd_continuation){.tokens = pass.tokens + pass.starts[i],
                                               .length = length,
                                               .first = first_scored(length, all->text.lead),
                                               .owner = first + i,
                                               .draws = all->text.draws,
                                               .key = qd_key(0, (uint64_t)first + (uint64_t)i)});
    }
    add_scores(all->scores, &q, all->models);
    qd_questions_free(&q);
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
