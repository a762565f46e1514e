/* Checks of the operations on logits. Drawn logits have few bits, so they hold ties. */
#include "kernels/selftest/trial.h"

static void check_filter(qd_trial *t, const void *settings) {
    const qd_trial_sizes *s = settings;
    const struct {
        float temperature, top_p;
        int32_t top_k;
    } filters[] = {{0.7F, 1, 0}, {1, 1, 1}, {2, 0.8F, 0}, {0.5F, 0.9F, 5}, {1, 1, 1 << 20}};
    for (size_t i = 0; i < sizeof filters / sizeof filters[0]; i++) {
        qd_mat logits = qd_trial_normal(t, QD_F32, s->rows, s->cols, 3);
        t->ops->filter(logits, filters[i].temperature, filters[i].top_p, filters[i].top_k);
        qd_trial_keep(t, "logits", logits, QD_AS_F32);
    }
}

static void check_softmax(qd_trial *t, const void *settings) {
    const qd_trial_sizes *s = settings;
    qd_mat out = qd_trial_output(t, t->ops->work_type, s->rows, s->cols);
    t->ops->softmax(out, qd_trial_normal(t, QD_F32, s->rows, s->cols, 3));
    qd_trial_keep(t, "out", out, QD_AS_BF16);
}

static void keep_choices(qd_trial *t, qd_choice *device, int64_t rows) {
    qd_mat fields = qd_mat_of(device, QD_F32, rows, sizeof *device / sizeof(float));
    qd_mat tokens = qd_mat_cols(fields, 0, 1);
    tokens.type = QD_I32;
    qd_trial_keep(t, "token", tokens, QD_EXACTLY);
    const char *const names[] = {"log_prob", "margin", "entropy", "target_log_prob"};
    for (int i = 0; i < 4; i++)
        qd_trial_keep(t, names[i], qd_mat_cols(fields, i + 1, 1), QD_AS_F32);
    if (rows)
        qd_trial_keep(t, "log_prob near certainty", qd_mat_of(&device->log_prob, QD_F32, 1, 1),
                      QD_AS_F32);
}

/* Row 0 is nearly certain, row 1 has two best tokens, and every row has a filtered one. */
static void check_choose(qd_trial *t, const void *settings) {
    const qd_trial_sizes *s = settings;
    float *values = qd_trial_draw(t, s->rows * s->cols, 2);
    qd_draw *draws = qd_trial_draft(t, s->rows, sizeof *draws);
    for (int64_t i = 0; i < s->rows; i++) {
        draws[i] = (qd_draw){(uint64_t)i << 40, qd_trial_pick(t, 1, (int32_t)s->cols - 1)};
        values[i * s->cols] = -INFINITY;
    }
    if (s->rows > 1) {
        values[3] = 40;
        values[s->cols + 2] = values[2 * s->cols - 1] = 12;
    }
    qd_mat logits = qd_trial_given(t, QD_F32, s->rows, s->cols, values);
    for (int noisy = 0; noisy < 2; noisy++) {
        qd_choice *choices = qd_trial_structs(t, qd_trial_draft(t, s->rows, sizeof *choices),
                                              s->rows, sizeof *choices);
        t->ops->choose(choices, logits, qd_trial_structs(t, draws, s->rows, sizeof *draws),
                       noisy ? 1.5F : 0);
        keep_choices(t, choices, s->rows);
    }
}

static void check_compare(qd_trial *t, const void *settings) {
    const qd_trial_sizes *s = settings;
    qd_mat out = qd_trial_output(t, QD_F32, s->rows, 2);
    qd_mat p = qd_trial_normal(t, QD_F32, s->rows, s->cols, 3);
    t->ops->compare(out, p, qd_trial_normal(t, QD_F32, s->rows, s->cols, 3));
    qd_trial_keep(t, "divergence", qd_mat_cols(out, 0, 1), QD_AS_F32);
    qd_trial_keep(t, "distance", qd_mat_cols(out, 1, 1), QD_AS_F32);
}

const qd_check qd_sampling_checks[] = {
    {"softmax", QD_QUICK, check_softmax, &(qd_trial_sizes){3, 1027}},
    {"filter", QD_QUICK, check_filter, &(qd_trial_sizes){2, 301}},
    {"filter: 5000 tokens", QD_FULL, check_filter, &(qd_trial_sizes){2, 5000}},
    {"filter: no rows", QD_QUICK, check_filter, &(qd_trial_sizes){0, 8}},
    {"choose", QD_QUICK, check_choose, &(qd_trial_sizes){5, 301}},
    {"choose: 126464 tokens", QD_FULL, check_choose, &(qd_trial_sizes){3, 126464}},
    {"choose: no rows", QD_QUICK, check_choose, &(qd_trial_sizes){0, 8}},
    {"compare", QD_QUICK, check_compare, &(qd_trial_sizes){5, 301}},
    {"compare: 126464 tokens", QD_FULL, check_compare, &(qd_trial_sizes){2, 126464}},
    {"compare: no rows", QD_QUICK, check_compare, &(qd_trial_sizes){0, 8}},
    {NULL},
};
