/* Checks of the operations that move, convert and pack values. */
#include "kernels/math/pack.h"
#include "kernels/selftest/trial.h"

static void check_transfers(qd_trial *t, const void *settings) {
    const qd_trial_sizes *s = settings;
    int64_t count = s->rows * s->cols;
    const qd_type types[] = {QD_F32, QD_BF16, QD_F16};
    const float *values = qd_trial_draw(t, count, 1);
    for (int i = 0; i < 3; i++) {
        size_t size = (size_t)qd_type_size(types[i]);
        void *host = qd_trial_draft(t, count, size);
        char *unaligned = (char *)qd_trial_draft(t, count + 1, size) + 1;
        for (int64_t j = 0; j < count; j++)
            qd_store_value(host, types[i], j, values[j] / 3);
        for (int work = 0; work < 2; work++) {
            qd_mat m = qd_trial_output(t, work ? t->ops->work_type : QD_F32, s->rows, s->cols);
            t->ops->upload(m, memcpy(unaligned, host, (size_t)count * size), types[i]);
            memset(unaligned, 0, (size_t)count * size);
            qd_trial_keep(t, "uploaded", m, work ? QD_AS_BF16 : QD_EXACTLY);
        }
        t->ops->download(unaligned, types[i], qd_trial_given(t, QD_F32, s->rows, s->cols, values));
        qd_trial_keep_host(t, "downloaded", memcpy(host, unaligned, (size_t)count * size), types[i],
                           count, QD_EXACTLY);
    }
}

/* More bytes than a back end is likely to stage at once, in words that no float holds. */
static void check_long_transfer(qd_trial *t, const void *settings) {
    const qd_trial_sizes *s = settings;
    int32_t *words = qd_trial_draft(t, s->rows * s->cols, sizeof *words);
    for (int64_t i = 0; i < s->rows * s->cols; i++)
        words[i] = INT32_MAX - (int32_t)i;
    qd_mat m = qd_trial_output(t, QD_I32, s->rows, s->cols);
    t->ops->upload(m, words, QD_I32);
    t->ops->wait();
    qd_trial_keep(t, "words", m, QD_EXACTLY);
}

static void check_zero(qd_trial *t, const void *settings) {
    const qd_trial_sizes *s = settings;
    const qd_type types[] = {QD_F32, t->ops->work_type, QD_I32, QD_U8};
    for (int i = 0; i < 4; i++) {
        qd_mat m = qd_trial_output(t, types[i], s->rows, s->cols);
        t->ops->zero(m);
        qd_trial_keep(t, "zeroed", m, QD_EXACTLY);
    }
}

static void check_copies(qd_trial *t, const void *settings) {
    const qd_trial_sizes *s = settings;
    const qd_type types[] = {QD_F32, t->ops->work_type};
    for (int i = 0; i < 4; i++) {
        qd_mat in = qd_trial_normal(t, types[i / 2], s->rows + 2, s->cols, 1);
        qd_mat out = qd_trial_output(t, types[i % 2], s->rows, s->cols);
        t->ops->copy(out, qd_mat_rows(in, 1, s->rows));
        qd_trial_keep(t, "copied", out, QD_EXACTLY);
        t->ops->mix(out, in, qd_trial_integers(t, QD_I32, 1, s->rows, 0, (int32_t)s->rows + 1).data,
                    NULL, 1, false);
        qd_trial_keep(t, "gathered", out, QD_EXACTLY);
        qd_mat turned = qd_trial_output(t, out.type, s->cols, s->rows);
        t->ops->transpose(turned, qd_mat_rows(in, 1, s->rows));
        qd_trial_keep(t, "transposed", turned, QD_EXACTLY);
    }
}

static void check_sums(qd_trial *t, const void *settings) {
    enum { TERMS = 3 };
    const qd_trial_sizes *s = settings;
    const qd_type types[] = {QD_F32, t->ops->work_type};
    int64_t entries = s->rows * TERMS;
    for (int i = 0; i < 4; i++) {
        qd_tolerance tolerance = i % 2 ? QD_AS_BF16 : QD_AS_F32;
        qd_mat in = qd_trial_normal(t, types[i / 2], entries, s->cols, 1);
        qd_mat out = qd_trial_normal(t, types[i % 2], s->rows, s->cols, 1);
        qd_mat dots = qd_trial_output(t, QD_F32, 1, s->rows);
        t->ops->row_dots(dots.data, out, qd_mat_rows(in, 0, s->rows));
        qd_trial_keep(t, "dots", dots, QD_AS_F32);
        t->ops->add(out, qd_mat_rows(in, 0, s->rows), -0.3F);
        qd_trial_keep(t, "added", out, tolerance);
        const float *shares = qd_trial_normal(t, QD_F32, 1, entries, 1).data;
        t->ops->mix(out, in, NULL, shares, TERMS, false);
        qd_trial_keep(t, "mixed", out, tolerance);
        out = qd_trial_normal(t, out.type, s->rows, s->cols, 1);
        t->ops->mix(out, in, qd_trial_integers(t, QD_I32, 1, entries, 0, (int32_t)entries - 1).data,
                    shares, TERMS, true);
        qd_trial_keep(t, "mixed in", out, tolerance);
    }
}

static void check_columns(qd_trial *t, const void *settings) {
    const qd_trial_sizes *s = settings;
    for (int work = 0; work < 2; work++) {
        qd_mat m = qd_trial_normal(t, work ? t->ops->work_type : QD_F32, s->rows, s->cols, 1);
        qd_mat most = qd_trial_uniform(t, QD_F32, 1, s->cols, 0, 3);
        t->ops->column_absmax(most.data, m);
        qd_trial_keep(t, "most", most, QD_EXACTLY);
        t->ops->add_bias(m, qd_trial_normal(t, QD_F32, 1, s->cols, 1).data);
        qd_trial_keep(t, "biased", m, work ? QD_AS_BF16 : QD_EXACTLY);
    }
}

typedef struct {
    int64_t rows, cols, tokens;
    qd_grid grid;
} packing;

static qd_packed packed_weight(qd_trial *t, const packing *s) {
    int32_t top = (int32_t)qd_grid_top(s->grid);
    int64_t groups = s->cols / qd_grid_group(s->grid, s->cols);
    qd_packed weight = {.grid = s->grid, .cols = s->cols};
    weight.words = qd_trial_output(t, QD_I32, s->rows, qd_packed_words(s->cols, s->grid.bits));
    weight.scales = qd_trial_uniform(t, QD_F32, s->rows, groups, 0.5F, 2);
    if (!s->grid.symmetric)
        weight.zeros = qd_trial_integers(t, QD_F32, s->rows, groups, 0, top);
    t->ops->pack(weight.words, qd_trial_integers(t, QD_U8, s->rows, s->cols, 0, top), s->grid.bits);
    return weight;
}

static void check_packing(qd_trial *t, const void *settings) {
    const packing *s = settings;
    qd_packed weight = packed_weight(t, s);
    qd_trial_keep(t, "words", weight.words, QD_EXACTLY);
    for (int work = 0; work < 2; work++) {
        qd_mat out = qd_trial_output(t, work ? t->ops->work_type : QD_F32, s->rows, s->cols);
        t->ops->unpack(out, weight);
        qd_trial_keep(t, "unpacked", out, work ? QD_AS_BF16 : QD_EXACTLY);
    }
}

static void check_matmul_integer(qd_trial *t, const void *settings) {
    const packing *s = settings;
    qd_packed weight = packed_weight(t, s);
    for (int i = 0; i < 8; i++) {
        bool work = i & 1, accumulate = i & 2;
        int bits = i & 4 ? 8 : 4;
        qd_type type = work ? t->ops->work_type : QD_F32;
        qd_mat out = accumulate ? qd_trial_normal(t, type, s->tokens, s->rows, 1000)
                                : qd_trial_output(t, type, s->tokens, s->rows);
        qd_mat codes = qd_trial_integers(t, QD_U8, s->tokens, s->cols, 0, (1 << bits) - 1);
        qd_mat scales = qd_trial_uniform(t, QD_F32, 1, s->tokens, 0.5F, 2);
        t->ops->matmul_integer(out, codes, scales.data, bits, weight, accumulate);
        qd_trial_keep(t, "out", out, work ? QD_AS_BF16 : QD_AS_F32);
    }
}

/* Every product is large and positive, so sums that are kept in few bits lose their last ones. */
static void check_long_integer_sums(qd_trial *t, const void *settings) {
    const packing *s = settings;
    qd_packed weight = packed_weight(t, s);
    t->ops->pack(weight.words, qd_trial_integers(t, QD_U8, s->rows, s->cols, 0, 1), s->grid.bits);
    qd_mat codes = qd_trial_integers(t, QD_U8, s->tokens, s->cols, 0, 1);
    qd_mat scales = qd_trial_uniform(t, QD_F32, 1, s->tokens, 0.5F, 2);
    qd_mat out = qd_trial_output(t, QD_F32, s->tokens, s->rows);
    t->ops->matmul_integer(out, codes, scales.data, s->grid.bits, weight, false);
    qd_trial_keep(t, "out", out, QD_AS_F32);
}

const qd_check qd_memory_checks[] = {
    {"upload, download", QD_QUICK, check_transfers, &(qd_trial_sizes){5, 37}},
    {"upload, download: no rows", QD_QUICK, check_transfers, &(qd_trial_sizes){0, 8}},
    {"upload, download: 9 MB", QD_FULL, check_long_transfer, &(qd_trial_sizes){1100, 2051}},
    {"zero", QD_QUICK, check_zero, &(qd_trial_sizes){5, 37}},
    {"zero: no rows", QD_QUICK, check_zero, &(qd_trial_sizes){0, 8}},
    {"copy, gather, transpose", QD_QUICK, check_copies, &(qd_trial_sizes){35, 37}},
    {"copy, gather, transpose: no rows", QD_QUICK, check_copies, &(qd_trial_sizes){0, 8}},
    {"copy, gather, transpose: wide", QD_FULL, check_copies, &(qd_trial_sizes){3, 4100}},
    {"copy, gather, transpose: tall", QD_FULL, check_copies, &(qd_trial_sizes){70000, 1}},
    {"add, mix, row_dots", QD_QUICK, check_sums, &(qd_trial_sizes){19, 37}},
    {"add, mix, row_dots: no rows", QD_QUICK, check_sums, &(qd_trial_sizes){0, 8}},
    {"add, mix, row_dots: wide", QD_FULL, check_sums, &(qd_trial_sizes){5, 4100}},
    {"column_absmax, add_bias", QD_QUICK, check_columns, &(qd_trial_sizes){70, 37}},
    {"column_absmax, add_bias: no rows", QD_QUICK, check_columns, &(qd_trial_sizes){0, 8}},
    {"pack, unpack: 4 bits", QD_QUICK, check_packing, &(packing){5, 37, 0, {4, 0, true}}},
    {"pack, unpack: 3 bits in groups", QD_QUICK, check_packing, &(packing){5, 90, 0, {3, 6}}},
    {"pack, unpack: 2 bits", QD_FULL, check_packing, &(packing){3, 4096, 0, {2, 128}}},
    {"pack, unpack: 5 bits", QD_FULL, check_packing, &(packing){3, 70, 0, {5, 35}}},
    {"pack, unpack: 8 bits", QD_FULL, check_packing, &(packing){3, 70, 0, {8, 35, true}}},
    {"pack, unpack: no rows", QD_QUICK, check_packing, &(packing){0, 8, 0, {4, 0, true}}},
    {"matmul_integer", QD_QUICK, check_matmul_integer, &(packing){21, 37, 5, {4, 0, true}}},
    {"matmul_integer: aligned rows", QD_QUICK, check_matmul_integer,
     &(packing){48, 70, 20, {4, 0, true}}},
    {"matmul_integer: 3 bits", QD_FULL, check_matmul_integer, &(packing){16, 131, 5, {3, 0, true}}},
    {"matmul_integer: long sums", QD_FULL, check_long_integer_sums,
     &(packing){16, 12288, 16, {4, 0, true}}},
    {"matmul_integer: 8 bits", QD_FULL, check_matmul_integer,
     &(packing){32, 256, 304, {8, 0, true}}},
    {"matmul_integer: no rows", QD_QUICK, check_matmul_integer, &(packing){8, 8, 0, {4, 0, true}}},
    {NULL},
};
