#include "core/eval/perplexity.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/model/predict.h"

typedef struct {
    double teacher, quantized, kl, count;
} sums;

static void score_pass(sums *total, qd_model *teacher, qd_model *quantized,
                       const qd_sequences *pass) {
    int32_t most = qd_sequences_rows(pass), count = 0;
    QD_AUTOFREE int32_t *rows = QD_NEW(int32_t, most);
    QD_AUTOFREE qd_draw *draws = QD_NEW(qd_draw, most);
    QD_AUTOFREE qd_choice *choices = QD_NEW(qd_choice, 2 * most);
    QD_AUTOFREE qd_distance *distances = QD_NEW(qd_distance, most);
    for (int32_t i = 0; i < pass->count; i++)
        for (int32_t row = pass->starts[i]; row < pass->starts[i + 1] - 1; row++) {
            draws[count].target = pass->tokens[row + 1];
            rows[count++] = row;
        }
    qd_mark mark = qd_scratch_mark(teacher->device);
    qd_prediction first = {teacher, qd_model_hidden(teacher, pass, rows, count), choices};
    qd_prediction second = {quantized, qd_model_hidden(quantized, pass, rows, count),
                            choices + most};
    qd_predict_pair(distances, first, second, draws);
    qd_scratch_rewind(teacher->device, mark);
    for (int32_t i = 0; i < count; i++) {
        total->teacher -= first.choices[i].target_log_prob;
        total->quantized -= second.choices[i].target_log_prob;
        total->kl += distances[i].kl;
    }
    total->count += count;
}

json_t *qd_perplexity(qd_model *teacher, qd_model *quantized, const qd_sequences *samples,
                      qd_progress progress) {
    sums total = {0};
    for (int32_t first = 0; first < samples->count;) {
        qd_progress_report(progress, first, samples->count);
        qd_sequences pass = qd_sequences_pass(samples, first, teacher->arch);
        score_pass(&total, teacher, quantized, &pass);
        first += pass.count;
    }
    return json_pack("{s:o, s:o, s:o}", "teacher", qd_json_number(exp(total.teacher / total.count)),
                     "quantized", qd_json_number(exp(total.quantized / total.count)), "kl",
                     qd_json_number(total.kl / total.count));
}
