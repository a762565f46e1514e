#include "core/model/predict.h"

#include "core/base/memory.h"

static void *take(qd_device *device, int64_t rows, size_t size) {
    return qd_scratch(device, QD_I32, rows, (int64_t)size / 4).data;
}

/* Results stay on the device until the last piece, so the host waits once. */
static void predict(qd_distance *distances, const qd_prediction *predictions, int count,
                    const qd_draw *host_draws, qd_sampling sampling) {
    qd_device *device = predictions->model->device;
    int64_t rows = predictions->hidden.rows;
    qd_mark start = qd_scratch_mark(device);
    QD_AUTOFREE qd_draw *none = host_draws ? NULL : QD_NEW(qd_draw, rows);
    const qd_draw *draws = qd_arena_copy(&device->scratch, host_draws ? host_draws : none,
                                         (size_t)rows * sizeof *draws);
    qd_choice *choices = take(device, count * rows, sizeof *choices);
    int64_t compared = (count - 1) * rows;
    qd_mat gaps = qd_scratch(device, QD_F32, QD_MAX(compared, rows), 2);
    bool filter = sampling.filtered && sampling.temperature > 0;
    for (int64_t first = 0; first < rows; first += QD_LOGIT_ROWS) {
        int64_t piece = QD_MIN(QD_LOGIT_ROWS, rows - first);
        qd_mark mark = qd_scratch_mark(device);
        qd_mat baseline = {0};
        for (int i = 0; i < count; i++) {
            qd_mark own = qd_scratch_mark(device);
            qd_mat logits = qd_model_logits(predictions[i].model,
                                            qd_mat_rows(predictions[i].hidden, first, piece));
            if (sampling.filtered)
                device->ops->filter(logits, filter ? sampling.temperature : 1, sampling.top_p,
                                    sampling.top_k);
            device->ops->choose(choices + i * rows + first, logits, draws + first,
                                filter ? 1 : sampling.temperature);
            if (i) {
                device->ops->compare(qd_mat_rows(gaps, (i - 1) * rows + first, piece), baseline,
                                     logits);
                qd_scratch_rewind(device, own);
            } else {
                baseline = logits;
            }
        }
        qd_scratch_rewind(device, mark);
    }
    for (int i = 0; i < count; i++)
        qd_device_read(device, predictions[i].choices, choices + i * rows,
                       (size_t)rows * sizeof *choices);
    if (distances)
        qd_device_read(device, distances, gaps.data, (size_t)compared * sizeof *distances);
    for (int64_t i = 0; distances && i < compared; i++) /* rounding can take a KL below 0 */
        distances[i].kl = qd_clamp(distances[i].kl, 0, INFINITY);
    qd_scratch_rewind(device, start);
}

void qd_predict(qd_prediction prediction, const qd_draw *draws, qd_sampling sampling) {
    predict(NULL, &prediction, 1, draws, sampling);
}

void qd_predict_beside(qd_distance *distances, const qd_prediction *predictions, int count,
                       const qd_draw *draws) {
    predict(distances, predictions, count, draws, (qd_sampling){0});
}
