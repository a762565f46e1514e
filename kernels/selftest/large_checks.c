/* Products and a factoring of a job's size, for which libraries pick other kernels than for small
 * ones. The inputs are made so that the host can tell the answer cheaply, and no back end is asked
 * for it. */
#include "kernels/math/pack.h"
#include "kernels/selftest/trial.h"

/* A product's rows and columns repeat, and its elements are sampled, at intervals that are prime,
 * and so in step with no tile. */
enum { ROW_PERIOD = 61, COL_PERIOD = 67, SAMPLE_PERIOD = 13 };

/* Dense, on the host. */
typedef struct {
    float *values;
    int64_t rows, cols;
} table;

static table blank(qd_trial *t, int64_t rows, int64_t cols) {
    return (table){qd_trial_draft(t, rows * cols, sizeof(float)), rows, cols};
}

static float *cell(table m, int64_t row, int64_t col) {
    return m.values + row * m.cols + col;
}

static table integers(qd_trial *t, int64_t rows, int64_t cols, int32_t low, int32_t high) {
    table m = blank(t, rows, cols);
    for (int64_t i = 0; i < rows * cols; i++)
        m.values[i] = (float)qd_trial_pick(t, low, high);
    return m;
}

static table turned(qd_trial *t, table m) {
    table out = blank(t, m.cols, m.rows);
    for (int64_t i = 0; i < m.rows; i++)
        for (int64_t j = 0; j < m.cols; j++)
            *cell(out, j, i) = *cell(m, i, j);
    return out;
}

static table repeated(qd_trial *t, table pattern, int64_t rows, int64_t cols) {
    table m = blank(t, rows, cols);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < cols; j += pattern.cols)
            memcpy(cell(m, i, j), cell(pattern, i % pattern.rows, 0),
                   (size_t)QD_MIN(pattern.cols, cols - j) * sizeof(float));
    return m;
}

static qd_mat given(qd_trial *t, qd_type type, table m) {
    return qd_trial_given(t, type, m.rows, m.cols, m.values);
}

static table downloaded(qd_trial *t, qd_mat m) {
    table out = blank(t, m.rows, m.cols);
    t->ops->download(out.values, QD_F32, m);
    return out;
}

static void keep_samples(qd_trial *t, table m, bool upper, qd_tolerance tolerance) {
    table samples = blank(t, 1, qd_ceil_div(m.rows * m.cols, SAMPLE_PERIOD));
    for (int64_t at = 0; at < m.rows * m.cols; at += SAMPLE_PERIOD)
        if (!upper || at % m.cols >= at / m.cols)
            samples.values[at / SAMPLE_PERIOD] = m.values[at];
    qd_trial_keep_host(t, "samples", samples.values, QD_F32, samples.cols, tolerance);
}

/* c += (a - middle) (b - middle)^T */
static void add_product(table c, table a, table b, double middle) {
    for (int64_t i = 0; i < c.rows; i++)
        for (int64_t j = 0; j < c.cols; j++) {
            double sum = *cell(c, i, j);
            for (int64_t k = 0; k < a.cols; k++)
                sum += (*cell(a, i, k) - middle) * (*cell(b, j, k) - middle);
            *cell(c, i, j) = (float)sum;
        }
}

typedef struct {
    int64_t rows, cols, depth;
    int flags; /* the output is fp32 where it accumulates, and otherwise of the work type */
    int bits;  /* of both sides of an integer product */
} product;

/* `count` lines of a pattern, as rows or else as columns. */
static qd_mat operand(qd_trial *t, qd_type type, table lines, int64_t count, bool as_rows) {
    return given(t, type,
                 as_rows ? repeated(t, lines, count, lines.cols)
                         : repeated(t, turned(t, lines), lines.cols, count));
}

static void check_matmul(qd_trial *t, const void *settings) {
    const product *s = settings;
    bool accumulate = s->flags & QD_ACCUMULATE;
    table a = integers(t, ROW_PERIOD, s->depth, -8, 8),
          b = integers(t, COL_PERIOD, s->depth, -8, 8);
    table c = integers(t, ROW_PERIOD, COL_PERIOD, 0, accumulate ? 1000 : 0);
    if (t->is_reference) {
        add_product(c, a, b, 0);
        c = repeated(t, c, s->rows, s->cols);
    } else {
        qd_type work = t->ops->work_type;
        qd_mat out = accumulate ? given(t, QD_F32, repeated(t, c, s->rows, s->cols))
                                : qd_trial_output(t, work, s->rows, s->cols);
        t->ops->matmul(out, operand(t, work, a, s->rows, !(s->flags & QD_TRANSPOSE_A)),
                       operand(t, work, b, s->cols, s->flags & QD_TRANSPOSE_B), s->flags);
        c = downloaded(t, out);
    }
    keep_samples(t, c, s->flags & QD_UPPER,
                 accumulate && !(s->flags & QD_APPROXIMATE) ? QD_AS_F32 : QD_AS_BF16);
}

static void check_matmul_integer(qd_trial *t, const void *settings) {
    const product *s = settings;
    int32_t top = (1 << s->bits) - 1;
    table x = integers(t, ROW_PERIOD, s->depth, 0, top),
          x_scales = integers(t, ROW_PERIOD, 1, 1, 4);
    table w = integers(t, COL_PERIOD, s->depth, 0, top),
          w_scales = integers(t, COL_PERIOD, 1, 1, 4);
    table c = blank(t, ROW_PERIOD, COL_PERIOD);
    if (t->is_reference) {
        add_product(c, x, w, 1 << (s->bits - 1));
        for (int64_t i = 0; i < c.rows * c.cols; i++)
            c.values[i] *= x_scales.values[i / c.cols] * w_scales.values[i % c.cols];
        c = repeated(t, c, s->rows, s->cols);
    } else {
        qd_packed weight = {.grid = {s->bits, 0, true}, .cols = s->depth};
        weight.words = qd_trial_output(t, QD_I32, s->cols, qd_packed_words(s->depth, s->bits));
        weight.scales = operand(t, QD_F32, w_scales, s->cols, true);
        t->ops->pack(weight.words, operand(t, QD_U8, w, s->cols, true), s->bits);
        qd_mat out = qd_trial_output(t, t->ops->work_type, s->rows, s->cols);
        t->ops->matmul_integer(out, operand(t, QD_U8, x, s->rows, true),
                               operand(t, QD_F32, x_scales, s->rows, false).data, s->bits, weight,
                               false);
        c = downloaded(t, out);
    }
    keep_samples(t, c, false, QD_AS_BF16);
}

/* The factor U comes first. Its rows have few entries, far apart, so that U^T U is quick to form.
 */
static void check_cholesky(qd_trial *t, const void *settings) {
    enum { ENTRIES = 32 };
    int64_t n = ((const qd_trial_sizes *)settings)->rows;
    table m = blank(t, n, n);
    for (int64_t row = 0; row < n; row++) {
        int64_t cols[ENTRIES] = {row};
        float values[ENTRIES] = {(float)(4 << qd_trial_pick(t, 0, 1))};
        int count = 1;
        for (; count < ENTRIES; count++) {
            cols[count] = cols[count - 1] + qd_trial_pick(t, 1, (int32_t)(2 * n / ENTRIES));
            values[count] = (float)qd_trial_pick(t, -2, 2) / 8;
            if (cols[count] >= n)
                break;
        }
        for (int i = 0; i < count; i++)
            if (t->is_reference)
                *cell(m, row, cols[i]) = values[i];
            else
                for (int j = i; j < count; j++)
                    *cell(m, cols[i], cols[j]) += values[i] * values[j];
    }
    int32_t failure = 0;
    if (!t->is_reference) {
        qd_mat matrix = given(t, QD_F32, m), failures = qd_trial_output(t, QD_I32, 1, 1);
        t->ops->cholesky(failures.data, matrix);
        t->ops->download(&failure, QD_I32, failures);
        t->ops->download(m.values, QD_F32, matrix);
    }
    qd_trial_keep_host(t, "failure", &failure, QD_I32, 1, QD_EXACTLY);
    keep_samples(t, m, true, QD_AS_F32);
}

enum {
    AT = QD_TRANSPOSE_A,
    BT = QD_TRANSPOSE_B,
    ADD = QD_ACCUMULATE,
    HESSIAN = AT | ADD | QD_UPPER | QD_APPROXIMATE,
};

/* Sums over tokens have any depth, and a library splits them where the output is small. */
const qd_check qd_large_checks[] = {
    {"large matmul: a b", QD_LARGE, check_matmul, &(product){1024, 4096, 2048}},
    {"large matmul: a b^T", QD_LARGE, check_matmul, &(product){1024, 4096, 2048, BT}},
    {"large matmul: a^T b", QD_LARGE, check_matmul, &(product){2048, 2048, 2048, AT}},
    {"large matmul: a^T b^T", QD_LARGE, check_matmul, &(product){2048, 2048, 2048, AT | BT}},
    {"large matmul: += a b", QD_LARGE, check_matmul, &(product){2048, 2048, 2048, ADD}},
    {"large matmul: += a b^T", QD_LARGE, check_matmul, &(product){1024, 2048, 4096, BT | ADD}},
    {"large matmul: += a^T b", QD_LARGE, check_matmul, &(product){1024, 2048, 4097, AT | ADD}},
    {"large matmul: += a^T b^T", QD_LARGE, check_matmul,
     &(product){2048, 2048, 2048, AT | BT | ADD}},
    {"large matmul: a Hessian", QD_LARGE, check_matmul, &(product){2560, 2560, 2048, HESSIAN}},
    {"large matmul: one row", QD_LARGE, check_matmul, &(product){1, 2048, 4096, BT}},
    {"matmul: 4097 deep", QD_QUICK, check_matmul, &(product){24, 16, 4097, AT | ADD}},
    {"matmul: 4097 deep, one row", QD_FULL, check_matmul, &(product){1, 128, 4097, ADD}},
    {"large matmul: 8193 deep", QD_LARGE, check_matmul, &(product){256, 512, 8193, AT | ADD}},
    {"large matmul: a Hessian 8193 deep", QD_LARGE, check_matmul,
     &(product){512, 512, 8193, HESSIAN}},
    {"large matmul_integer: 4 bits", QD_LARGE, check_matmul_integer,
     &(product){1024, 2048, 4096, .bits = 4}},
    {"large matmul_integer: 8 bits", QD_LARGE, check_matmul_integer,
     &(product){1024, 2048, 4096, .bits = 8}},
    {"large matmul_integer: many rows", QD_LARGE, check_matmul_integer,
     &(product){70000, 16, 32, .bits = 8}},
    {"large cholesky", QD_LARGE, check_cholesky, &(qd_trial_sizes){4096, 4096}},
    {NULL},
};
