/* Checks of the clip search and of GPTQ's steps, on stacks of matrices. */
#include "kernels/math/pack.h"
#include "kernels/selftest/trial.h"

typedef struct {
    int64_t count, height, n; /* the matrices, and each weight's rows and columns */
    qd_grid grid;
} stack;

static int64_t groups_of(const stack *s) {
    return s->n / qd_grid_group(s->grid, s->n);
}

static qd_quantized room_for(qd_trial *t, const stack *s) {
    int64_t rows = s->count * s->height;
    qd_quantized out = {.codes = qd_trial_output(t, QD_U8, rows, s->n),
                        .scales = qd_trial_output(t, QD_F32, rows, groups_of(s))};
    if (!s->grid.symmetric)
        out.zeros = qd_trial_output(t, QD_F32, rows, groups_of(s));
    return out;
}

static qd_mat values_of(qd_trial *t, const stack *s, qd_quantized out) {
    int64_t rows = out.codes.rows;
    qd_packed packed = {qd_trial_output(t, QD_I32, rows, qd_packed_words(s->n, s->grid.bits)),
                        out.scales, out.zeros, s->grid, s->n};
    qd_mat values = qd_trial_output(t, QD_F32, rows, s->n);
    t->ops->pack(packed.words, out.codes, s->grid.bits);
    t->ops->unpack(values, packed);
    return values;
}

static void check_search(qd_trial *t, const void *settings) {
    const stack *s = settings;
    /* Two trials' errors may differ by less than their sums', and a block has few groups here. */
    const double flips = s->grid.ggml ? 0.05 : 0.02;
    int64_t rows = s->count * s->height;
    for (int work = 0; work < 2; work++) {
        qd_mat weight = qd_trial_normal(t, work ? t->ops->work_type : QD_F32, rows, s->n, 1);
        qd_mat importance = work ? (qd_mat){0} : qd_trial_uniform(t, QD_F32, s->count, s->n, 0, 4);
        qd_quantized out = room_for(t, s);
        if (s->grid.ggml) {
            t->ops->round_blocks(out, weight, s->grid,
                                 (qd_block_rounding){.importance = importance, .searches = true});
        } else {
            t->ops->search(out, weight, s->grid, importance);
            t->ops->encode(out, weight, s->grid);
        }
        qd_trial_keep(t, "values", values_of(t, s, out), (qd_tolerance){QD_AS_F32.error, flips});
        qd_trial_keep(t, "scales", out.scales, (qd_tolerance){QD_AS_F32.error, flips});
        qd_trial_keep(t, "zeros", out.zeros, (qd_tolerance){QD_AS_F32.error, flips});
        qd_trial_keep(t, "codes", out.codes, (qd_tolerance){0, flips});
    }
}

static const int32_t *shuffled_orders(qd_trial *t, const stack *s) {
    int32_t *orders = qd_trial_draft(t, s->count * s->n, sizeof *orders);
    for (int32_t *order = orders; order < orders + s->count * s->n; order += s->n)
        for (int32_t j = 0; j < s->n; j++) {
            int32_t other = qd_trial_pick(t, 0, j);
            order[j] = order[other];
            order[other] = j;
        }
    return qd_trial_structs(t, orders, s->count * s->n, sizeof *orders);
}

/* Well conditioned as Hessians and as factors. Entries are short binary fractions, the diagonal's
 * are powers of two, and below it is NaN. */
static float *triangles(qd_trial *t, const stack *s) {
    float *values = qd_trial_draft(t, s->count * s->n * s->n, sizeof *values);
    for (int64_t row = 0; row < s->count * s->n; row++)
        for (int64_t i = row % s->n, j = 0; j < s->n; j++)
            values[row * s->n + j] = j < i   ? NAN
                                     : j > i ? (float)qd_trial_pick(t, -2, 2) / 64
                                             : (float)(1 << qd_trial_pick(t, 0, 2));
    return values;
}

static qd_mat stacked(qd_trial *t, const stack *s, const float *values) {
    return qd_trial_given(t, QD_F32, s->count * s->n, s->n, values);
}

static void factor(qd_trial *t, qd_mat matrices) {
    qd_mat failures = qd_trial_output(t, QD_I32, 1, matrices.rows / matrices.cols);
    int32_t *failed = qd_trial_draft(t, failures.cols, sizeof *failed);
    t->ops->cholesky(failures.data, matrices);
    t->ops->download(failed, QD_I32, failures);
    for (int64_t i = 0; i < failures.cols; i++)
        failed[i] = failed[i] != 0;
    qd_trial_keep_host(t, "failed", failed, QD_I32, failures.cols, QD_EXACTLY);
}

static void check_solving(qd_trial *t, const void *settings) {
    const stack *s = settings;
    qd_mat hessians = stacked(t, s, triangles(t, s));
    qd_mat dots = qd_trial_output(t, QD_F32, 1, hessians.rows);
    t->ops->triangle_dots(dots.data, hessians, stacked(t, s, triangles(t, s)));
    qd_trial_keep(t, "dots", dots, QD_AS_F32);
    qd_factored factored = {qd_trial_output(t, QD_F32, hessians.rows, s->n), shuffled_orders(t, s)};
    t->ops->arrange(factored.factors, hessians, factored.orders,
                    qd_trial_uniform(t, QD_F32, 1, s->count, 0.5F, 1).data);
    qd_trial_keep_upper(t, "arranged", factored.factors, QD_EXACTLY);
    factor(t, factored.factors);
    qd_trial_keep_upper(t, "factors", factored.factors, QD_AS_F32);
    qd_mat m = qd_trial_normal(t, QD_F32, s->count * s->height, s->n, 1);
    t->ops->solve(m, factored);
    qd_trial_keep(t, "solved", m, QD_AS_F32);
}

/* The first matrix fails, and must not take the others with it. */
static void check_indefinite(qd_trial *t, const void *settings) {
    const stack *s = settings;
    float *values = triangles(t, s);
    values[s->n / 2 * (s->n + 1)] = -1;
    qd_mat matrices = stacked(t, s, values);
    factor(t, matrices);
    qd_trial_keep_upper(t, "factors", qd_mat_rows(matrices, s->n, matrices.rows - s->n), QD_AS_F32);
}

/* One flipped code would change the rest of its row, so the inputs make every sum exact. */
static void check_rounding(qd_trial *t, const void *settings) {
    const stack *s = settings;
    int64_t rows = s->count * s->height;
    int32_t top = (int32_t)qd_grid_top(s->grid);
    qd_factored factored = {stacked(t, s, triangles(t, s)), shuffled_orders(t, s)};
    qd_quantized out = {.codes = qd_trial_output(t, QD_U8, rows, s->n),
                        .scales = qd_trial_integers(t, QD_F32, rows, groups_of(s), 5, 9)};
    if (!s->grid.symmetric)
        out.zeros = qd_trial_integers(t, QD_F32, rows, groups_of(s), top / 2, top / 2 + 1);
    t->ops->round_columns(out, qd_trial_integers(t, QD_F32, rows, s->n, -3 * top, 3 * top), s->grid,
                          factored);
    qd_trial_keep(t, "codes", out.codes, QD_EXACTLY);
}

/* Here no inputs make the sums exact, so what is compared is the loss. Each place shares in the
 * errors of three later ones, near and far, so that leaving any of them out raises it. */
static void check_block_feedback(qd_trial *t, const void *settings) {
    const stack *s = settings;
    int64_t n = s->n, rows = s->count * s->height;
    float *u = qd_trial_draft(t, s->count * n * n, sizeof *u);
    int32_t *orders = qd_trial_draft(t, s->count * n, sizeof *orders);
    for (int64_t place = 0; place < s->count * n; place++) {
        int64_t j = place % n, matrix = place / n, later[] = {j + 8, j + 35, j + 130};
        orders[place] = (int32_t)(((j ^ 24) + QD_BLOCK * (matrix + 1)) % n);
        for (int64_t k = 0; k < j; k++)
            u[place * n + k] = NAN;
        u[place * n + j] = 2;
        for (int k = 0; k < 3; k++)
            if (later[k] < n)
                u[place * n + later[k]] = qd_trial_pick(t, 0, 1) ? 0.875F : -0.875F;
    }
    float *weight = qd_trial_draw(t, rows * n, 1), *rounded = qd_trial_draft(t, rows * n, 4);
    qd_quantized out = room_for(t, s);
    qd_factored factored = {stacked(t, s, u), qd_trial_structs(t, orders, s->count * n, 4)};
    t->ops->round_blocks(out, qd_trial_given(t, QD_F32, rows, n, weight), s->grid,
                         (qd_block_rounding){.factored = factored, .searches = true});
    t->ops->download(rounded, QD_F32, values_of(t, s, out));
    float loss = 0;
    for (int64_t at = 0; at < rows * n; at++) {
        int64_t row = at / n, first = row / s->height * n;
        float sum = 0;
        for (int64_t j = at % n, k = j; k < n; k++)
            sum += u[(first + j) * n + k] *
                   (weight[row * n + orders[first + k]] - rounded[row * n + orders[first + k]]);
        loss += sum * sum;
    }
    qd_trial_keep_host(t, "loss", &loss, QD_F32, 1, (qd_tolerance){0.04, 0});
}

#define GGML(...)                                                                                  \
    { __VA_ARGS__, .ggml = true }

const qd_check qd_gptq_checks[] = {
    {"search: groups", QD_QUICK, check_search, &(stack){2, 7, 72, {3, 18}}},
    {"search: rows", QD_FULL, check_search, &(stack){1, 3, 1101, {4, 0, true, true, QD_BF16}}},
    {"search: groups of 128", QD_FULL, check_search,
     &(stack){3, 5, 512, {2, 128, .scale_type = QD_F16}}},
    {"search: fp8", QD_FULL, check_search, &(stack){1, 9, 70, {8, 0, true, .levels = QD_E4M3}}},
    {"search: nvfp4", QD_QUICK, check_search,
     &(stack){1, 9, 64, {4, 16, true, .levels = QD_E2M1, QD_E4M3_SCALE, 0x1p-8F}}},
    {"search: mxfp4", QD_FULL, check_search,
     &(stack){1, 9, 64, {4, 32, true, .levels = QD_E2M1, QD_POWER_SCALE}}},
    {"blocks: Q4_K", QD_QUICK, check_search, &(stack){1, 5, 256, GGML(4, 32, .scale_bits = 6)}},
    {"blocks: Q5_1", QD_FULL, check_search, &(stack){2, 50, 96, GGML(5, 32)}},
    {"blocks: Q3_K", QD_FULL, check_search,
     &(stack){1, 9, 512, GGML(3, 16, true, .scale_bits = 6)}},
    {"blocks: IQ4_NL", QD_FULL, check_search,
     &(stack){2, 9, 96, GGML(4, 32, true, .levels = QD_IQ4)}},
    {"blocks: IQ3_XXS", QD_FULL, check_search,
     &(stack){1, 9, 256, GGML(4, 32, true, .levels = QD_IQ3_XXS, .scale_bits = 4)}},
    {"blocks: IQ2_S", QD_QUICK, check_search,
     &(stack){1, 3, 256, GGML(3, 16, true, .levels = QD_IQ2_S, .scale_bits = 4)}},
    {"blocks: no rows", QD_QUICK, check_search, &(stack){1, 0, 32, GGML(4, 32, true)}},
    {"blocks with feedback: Q4_0", QD_QUICK, check_block_feedback,
     &(stack){1, 24, 160, GGML(4, 32, true)}},
    {"blocks with feedback: Q6_K", QD_FULL, check_block_feedback,
     &(stack){2, 35, 512, GGML(6, 16, true, .scale_bits = 8)}},
    {"blocks with feedback: IQ3_S", QD_FULL, check_block_feedback,
     &(stack){1, 33, 256, GGML(4, 32, true, .levels = QD_IQ3_S, .scale_bits = 4)}},
    {"search: no rows", QD_QUICK, check_search, &(stack){1, 0, 8, {4, 0, true}}},
    {"arrange, cholesky, solve", QD_QUICK, check_solving, &(stack){1, 5, 37}},
    {"arrange, cholesky, solve: a batch", QD_QUICK, check_solving, &(stack){3, 4, 22}},
    {"arrange, cholesky, solve: wide", QD_FULL, check_solving, &(stack){2, 40, 300}},
    {"arrange, cholesky, solve: no rows", QD_QUICK, check_solving, &(stack){1, 0, 8}},
    {"cholesky: indefinite", QD_QUICK, check_indefinite, &(stack){1, 0, 9}},
    {"cholesky: indefinite in a batch", QD_QUICK, check_indefinite, &(stack){3, 0, 9}},
    {"round_columns", QD_QUICK, check_rounding, &(stack){2, 5, 141, {3, 47}}},
    {"round_columns: whole strips", QD_FULL, check_rounding, &(stack){3, 70, 384, {4, 128, true}}},
    {"round_columns: fp4", QD_FULL, check_rounding,
     &(stack){1, 9, 64, {4, 16, true, .levels = QD_E2M1}}},
    {"round_columns: narrow", QD_FULL, check_rounding, &(stack){1, 100, 5, {8, 0, true}}},
    {"round_columns: no rows", QD_QUICK, check_rounding, &(stack){1, 0, 8, {4, 0, true}}},
    {NULL},
};
