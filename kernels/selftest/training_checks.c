/* Checks of the loss and the optimizer. */
#include "kernels/selftest/trial.h"

static void check_loss(qd_trial *t, const void *settings) {
    const qd_trial_sizes *s = settings;
    qd_mat loss = qd_trial_output(t, QD_F32, 1, 3);
    float *losses = loss.data;
    qd_mat out = qd_trial_normal(t, QD_F32, s->rows, s->cols, 1);
    qd_mat target = qd_trial_normal(t, QD_F32, s->rows, s->cols, 1);
    t->ops->loss(&losses[0], (qd_mat){0}, out, target, NULL);
    t->ops->loss(&losses[1], out, out, target, qd_trial_uniform(t, QD_F32, 1, s->rows, 0, 2).data);
    qd_trial_keep(t, "d_out", out, QD_AS_F32);
    t->ops->loss(&losses[2], out, target, target, NULL);
    qd_trial_keep(t, "d_out of no loss", out, QD_EXACTLY);
    qd_trial_keep(t, "loss", loss, QD_AS_F32);
}

static void check_adamw(qd_trial *t, const void *settings) {
    int64_t count = ((const qd_trial_sizes *)settings)->cols;
    qd_mat values = qd_trial_normal(t, QD_F32, 1, count, 1);
    qd_mat means = qd_trial_normal(t, QD_F32, 1, count, 1);
    qd_mat squares = qd_trial_uniform(t, QD_F32, 1, count, 0.1F, 1);
    const float *rates = qd_trial_uniform(t, QD_F32, 1, count, 0.01F, 0.1F).data;
    /* The two steps with a gradient that is not finite must change nothing. */
    const float last_grads[] = {1, INFINITY, NAN, -1};
    for (int32_t step = 1; step <= 4; step++) {
        float *grads = qd_trial_draw(t, count, 1);
        grads[QD_MAX(count - 1, 0)] = last_grads[step - 1];
        t->ops->adamw(values.data, means.data, squares.data,
                      qd_trial_given(t, QD_F32, 1, count, grads).data, rates, count,
                      (qd_adamw){step, 0.7F, 0.001F, 0.1F});
    }
    qd_trial_keep(t, "values", values, QD_AS_F32);
    qd_trial_keep(t, "means", means, QD_AS_F32);
    qd_trial_keep(t, "squares", squares, QD_AS_F32);
}

const qd_check qd_training_checks[] = {
    {"loss", QD_QUICK, check_loss, &(qd_trial_sizes){7, 37}},
    {"loss: 4096 wide", QD_FULL, check_loss, &(qd_trial_sizes){5, 4096}},
    {"loss: many rows", QD_FULL, check_loss, &(qd_trial_sizes){300, 5}},
    {"loss: no rows", QD_QUICK, check_loss, &(qd_trial_sizes){0, 8}},
    {"adamw", QD_QUICK, check_adamw, &(qd_trial_sizes){1, 777}},
    {"adamw: no parameters", QD_QUICK, check_adamw, &(qd_trial_sizes){1, 0}},
    {NULL},
};
