/* The products, factoring and layers of the path that QUANTD_CPU names, against plain loops in
 * double precision; and that neither threads nor prepacking change a bit. */
#include "tests/unit/support.h"

#include <omp.h>

#include "kernels/math/pack.h"
#include "kernels/math/random.h"
#include "kernels/module.h"

static const qd_ops *ops;
static char name[64];
static double rounding; /* what approximate products may lose */

static void fault(bool out_of_memory, const char *message) {
    (void)out_of_memory;
    fail_msg("%s", message);
}

static float *at(qd_mat m, int64_t row, int64_t col, bool turned) {
    return turned ? qd_mat_at(m, col, row) : qd_mat_at(m, row, col);
}

/* A view whose stride is aligned to nothing. The caller frees its data. */
static qd_mat drawn(int64_t rows, int64_t cols, bool turned, float (*draw)(uint64_t)) {
    static uint64_t draws;
    qd_mat m = qd_mat_of(NULL, QD_F32, turned ? cols : rows, turned ? rows : cols);
    m.stride += 3;
    m.data = QD_NEW(float, m.rows *m.stride);
    for (int64_t i = 0; i < m.rows * m.stride; i++)
        ((float *)m.data)[i] = draw(qd_key(1, draws++));
    return m;
}

static float normal(uint64_t key) {
    return qd_normal(key);
}

static float with_outliers(uint64_t key) {
    return qd_normal(key) * (key % 200 ? 1.0F : 1000.0F);
}

/* Equal values, just under a power of two, give the largest sums. */
static float constant(uint64_t key) {
    (void)key;
    return -0x1.FFFFp3F;
}

static float tiny(uint64_t key) {
    return qd_normal(key) * 1e-12F;
}

/* Each error is under `bound` times what random signs would leave of the product's terms. */
static void check_product(const int64_t size[3], int flags, float (*draw)(uint64_t), double bound) {
    int64_t rows = size[0], cols = size[1], depth = size[2];
    bool turn_a = flags & QD_TRANSPOSE_A, turn_b = flags & QD_TRANSPOSE_B;
    qd_mat a = drawn(rows, depth, turn_a, draw), b = drawn(depth, cols, turn_b, draw);
    qd_mat c = drawn(rows, cols, false, constant);
    float before = flags & QD_ACCUMULATE ? constant(0) : 0;
    ops->matmul(c, a, b, flags);
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t j = flags & QD_UPPER ? i : 0; j < cols; j++) {
            double sum = before, a_squares = 0, b_squares = 0;
            for (int64_t p = 0; p < depth; p++) {
                double x = *at(a, i, p, turn_a), y = *at(b, p, j, turn_b);
                sum += x * y;
                a_squares += x * x;
                b_squares += y * y;
            }
            double typical = sqrt(a_squares * b_squares / (double)depth) + fabs(sum);
            assert_true(fabs(*at(c, i, j, false) - sum) <= bound * typical);
        }
        assert_true(*at(c, i, cols, false) == constant(0));
    }
    free(a.data);
    free(b.data);
    free(c.data);
}

static void products_keep_their_precision(void **state) {
    (void)state;
    const int64_t sizes[][3] = {{37, 37, 45}, {32, 112, 512}, {19, 9, 1301}, {300, 300, 16},
                                {8200, 9, 8}, {9, 8200, 8},   {1, 40, 64},   {7, 70, 8300}};
    for (size_t i = 0; i < QD_COUNT(sizes); i++)
        for (int flags = 0; flags < (sizes[i][0] == sizes[i][1] ? 2 : 1) * QD_UPPER; flags++) {
            check_product(sizes[i], flags, normal, 1e-5);
            check_product(sizes[i], flags | QD_APPROXIMATE, normal, rounding);
        }
}

static void extreme_inputs_do_not_overflow(void **state) {
    (void)state;
    const int64_t size[] = {20, 20, 600};
    for (int flags = QD_APPROXIMATE; flags < QD_APPROXIMATE + QD_ACCUMULATE; flags++) {
        check_product(size, flags, constant, rounding);
        check_product(size, flags, tiny, rounding);
        /* One value takes up its run's range, which leaves about what bf16 would. */
        check_product(size, flags, with_outliers, fmax(rounding, 0x1p-7));
    }
}

static void what_is_not_finite_stays_so(void **state) {
    (void)state;
    qd_mat a = drawn(16, 32, false, normal), c = drawn(16, 16, false, normal);
    *at(a, 3, 5, false) = INFINITY;
    *at(a, 7, 31, false) = NAN;
    ops->matmul(c, a, a, QD_TRANSPOSE_B | QD_APPROXIMATE);
    for (int64_t i = 0; i < 16; i++)
        assert_true(!isfinite(*at(c, i, 0, false)) == (i == 3 || i == 7));
    free(a.data);
    free(c.data);
}

static void factors_give_back_the_ordered_matrix(void **state) {
    (void)state;
    enum { N = 801 };
    qd_mat x = drawn(40, N, false, normal), hessian = drawn(N, N, false, normal);
    qd_mat factor = drawn(N, N, false, normal);
    int32_t order[N], failure;
    float damping = 2;
    qd_permute(order, N, 5);
    ops->matmul(hessian, x, x, QD_TRANSPOSE_A | QD_UPPER);
    ops->arrange(factor, hessian, order, &damping);
    ops->cholesky(&failure, factor);
    assert_int_equal(failure, 0);
    for (int64_t i = 0; i < N; i += 7)
        for (int64_t j = i; j < N; j++) {
            double sum = i == j ? -damping : 0;
            for (int64_t p = 0; p <= i; p++)
                sum += (double)*at(factor, p, i, false) * *at(factor, p, j, false);
            assert_true(fabs(sum - *at(hessian, order[i], order[j], order[i] > order[j])) < 1e-3);
        }
    free(x.data);
    free(hessian.data);
    free(factor.data);
}

/* Weights are rotated in this way before they are rounded, to as many as 8 bits. */
static void a_transform_without_a_grid_keeps_fp32(void **state) {
    (void)state;
    enum { A = 6, C = 20 };
    qd_mat x = drawn(3, (int64_t)A * C, false, normal), out = drawn(3, x.cols, false, normal);
    qd_mat factors = drawn(2, (int64_t)C * C, false, normal);
    const float *left = at(factors, 0, 0, false), *right = at(factors, 1, 0, false);
    ops->quantize((qd_quantized){out}, x,
                  (qd_quantizer){{NULL, (float *)left, (float *)right, A, C}});
    for (int64_t row = 0; row < x.rows; row++)
        for (int64_t j = 0; j < x.cols; j++) {
            double sum = 0;
            for (int64_t i = 0; i < x.cols; i++)
                sum += (double)*at(x, row, i, false) * left[i / C * A + j / C] *
                       right[i % C * C + j % C];
            assert_true(fabs(*at(out, row, j, false) - sum) < 1e-4);
        }
    free(x.data), free(out.data), free(factors.data);
}

static bool near(double got, double expected, double bound) {
    return fabs(got - expected) <= bound * (1 + fabs(expected));
}

static double activated(qd_activation activation, double x) {
    return activation == QD_SILU ? x / (1 + exp(-x))
                                 : x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
}

/* Mostly where activations bend, and sometimes far into their tails. */
static float gate_like(uint64_t key) {
    return qd_normal(key) * (key % 8 ? 3.0F : 100.0F);
}

static void gates_follow_their_definitions(void **state) {
    (void)state;
    enum { ROWS = 5, COLS = 203 };
    qd_mat both = drawn(ROWS, 2L * COLS, false, gate_like),
           d_both = drawn(ROWS, both.cols, false, normal);
    qd_mat out = drawn(ROWS, COLS, false, normal), d_out = drawn(ROWS, COLS, false, normal);
    for (qd_activation f = QD_SILU; f <= QD_GELU_TANH; f++) {
        ops->glu(out, both, f);
        ops->glu_backward(d_both, d_out, both, f);
        for (int64_t i = 0; i < ROWS; i++)
            for (int64_t j = 0; j < COLS; j++) {
                double x = *at(both, i, j, false), up = *at(both, i, COLS + j, false);
                double dy = *at(d_out, i, j, false), y = activated(f, x);
                double slope = (activated(f, x + 1e-5) - activated(f, x - 1e-5)) / 2e-5;
                assert_true(near(*at(out, i, j, false) / up, y, 1e-6));
                assert_true(near(*at(d_both, i, j, false) / (dy * up), slope, 2e-6));
                assert_true(near(*at(d_both, i, COLS + j, false) / dy, y, 1e-6));
                assert_true(f == QD_SILU || fpclassify(*at(out, i, j, false)) != FP_SUBNORMAL);
            }
    }
    free(both.data), free(d_both.data), free(out.data), free(d_out.data);
}

/* As transformers has it: x cos + rotate_half(x) sin, on the first `rotary` of each head. */
static void check_rope(int32_t dim, int32_t rotary, bool backward) {
    const int32_t positions[] = {2, 0, 3}, half = rotary / 2;
    qd_mat x = drawn(3, 3L * dim, false, normal), m = drawn(x.rows, x.cols, false, normal);
    qd_mat table = drawn(4, rotary, false, normal);
    ops->copy(m, x);
    ops->rope(m, dim, table, positions, backward);
    for (int64_t i = 0; i < x.rows; i++)
        for (int64_t j = 0; j < x.cols; j++) {
            const float *from = at(x, i, j, false),
                        *angle = at(table, positions[i], j % dim % half, false);
            if (j % dim >= rotary) {
                assert_true(*at(m, i, j, false) == *from);
                continue;
            }
            double cosine = angle[0], sine = backward ? -angle[half] : angle[half];
            double partner = j % dim < half ? -from[half] : from[-half];
            assert_true(near(*at(m, i, j, false), *from * cosine + partner * sine, 1e-6));
        }
    free(x.data), free(m.data), free(table.data);
}

static void rope_turns_only_the_rotary_dimensions(void **state) {
    (void)state;
    const int32_t widths[][2] = {{22, 22}, {22, 10}, {22, 2}, {128, 96}};
    for (size_t i = 0; i < QD_COUNT(widths); i++)
        for (int backward = 0; backward < 2; backward++)
            check_rope(widths[i][0], widths[i][1], backward);
}

enum { TOKENS = 70, DIM = 16 }; /* past one block of keys */
enum { OUT, D_Q, D_K, D_V, RESULTS };

static double dot_of_rows(qd_mat a, int64_t i, qd_mat b, int64_t j) {
    double sum = 0;
    for (int64_t p = 0; p < a.cols; p++)
        sum += (double)*at(a, i, p, false) * *at(b, j, p, false);
    return sum;
}

/* Adds what query i of one causal head gives to the results. */
static void attend_plainly(double results[RESULTS][TOKENS][DIM], qd_attention a, qd_mat d_out,
                           int64_t i) {
    double weights[TOKENS], sum = 0, mean = 0;
    for (int64_t j = 0; j <= i; j++)
        sum += weights[j] = exp(a.scale * dot_of_rows(a.q, i, a.k, j));
    for (int64_t j = 0; j <= i; j++) {
        weights[j] /= sum;
        mean += weights[j] * dot_of_rows(d_out, i, a.v, j);
    }
    for (int64_t j = 0; j <= i; j++) {
        double d_score = a.scale * weights[j] * (dot_of_rows(d_out, i, a.v, j) - mean);
        for (int64_t p = 0; p < DIM; p++) {
            results[OUT][i][p] += weights[j] * *at(a.v, j, p, false);
            results[D_Q][i][p] += d_score * *at(a.k, j, p, false);
            results[D_K][j][p] += d_score * *at(a.q, i, p, false);
            results[D_V][j][p] += weights[j] * *at(d_out, i, p, false);
        }
    }
}

/* So that paths which round attention's inputs lose nothing by it. */
static float normal_bf16(uint64_t key) {
    return qd_bf16_widen(qd_bf16_narrow(qd_normal(key)));
}

static void check_attention(float scale) {
    qd_mat inputs = drawn(TOKENS, 4L * DIM, false, normal_bf16), got[RESULTS];
    qd_mat d_out = qd_mat_cols(inputs, 3L * DIM, DIM), log_sums = drawn(TOKENS, 1, false, normal);
    qd_attention a = {.q = qd_mat_cols(inputs, 0, DIM),
                      .k = qd_mat_cols(inputs, DIM, DIM),
                      .v = qd_mat_cols(inputs, 2L * DIM, DIM),
                      .spans = &(qd_span){0, TOKENS, 0, TOKENS},
                      .span_count = 1,
                      .most_queries = TOKENS,
                      .most_keys = TOKENS,
                      .head_dim = DIM,
                      .mask = {.causal = true},
                      .scale = scale};
    for (int r = 0; r < RESULTS; r++)
        got[r] = drawn(TOKENS, DIM, false, normal);
    ops->attend(got[OUT], log_sums, a);
    ops->attend_backward(got[D_Q], got[D_K], got[D_V], d_out, got[OUT], log_sums, a);
    double expected[RESULTS][TOKENS][DIM] = {0};
    for (int64_t i = 0; i < TOKENS; i++)
        attend_plainly(expected, a, d_out, i);
    for (int r = 0; r < RESULTS; r++) {
        for (int64_t i = 0; i < TOKENS; i++)
            for (int64_t p = 0; p < DIM; p++)
                assert_true(near(*at(got[r], i, p, false), expected[r][i][p], 2 * rounding));
        free(got[r].data);
    }
    free(inputs.data), free(log_sums.data);
}

static void attention_takes_its_scale(void **state) {
    (void)state;
    check_attention(1.0F / DIM);
    check_attention(1 / sqrtf(DIM));
    check_attention(0.4F);
}

static bool same(qd_mat a, qd_mat b) {
    bool equal = true;
    for (int64_t i = 0; i < a.rows; i++)
        equal &= memcmp(qd_mat_at(a, i, 0), qd_mat_at(b, i, 0), (size_t)a.cols * 4) == 0;
    return equal;
}

/* Past a band of lines, past a band of depth, and with ragged edges. */
static const int64_t prepacked_sizes[][3] = {{5, 4700, 37}, {50, 70, 4300}, {1, 33, 1}};

static void prepacked_floats_give_the_same_bits(void **state) {
    (void)state;
    bool portable = strstr(name, "portable"); /* which leaves floats to OpenBLAS */
    assert_int_equal(ops->prepacked_bytes(1, 1, 0, 0) == 0, portable);
    for (size_t i = 0; !portable && i < QD_COUNT(prepacked_sizes); i++) {
        const int64_t *s = prepacked_sizes[i];
        qd_mat a = drawn(s[0], s[2], false, normal), b = drawn(s[1], s[2], false, normal);
        qd_mat plain = drawn(s[0], s[1], false, normal), c = drawn(s[0], s[1], false, normal);
        qd_mat prepacked =
            qd_mat_of(ops->alloc(ops->prepacked_bytes(s[1], s[2], 0, 0)), QD_F32, s[1], s[2]);
        ops->prepack(prepacked.data, b);
        ops->matmul(plain, a, b, QD_TRANSPOSE_B | QD_APPROXIMATE);
        ops->matmul(c, a, prepacked, QD_TRANSPOSE_B | QD_APPROXIMATE | QD_PREPACKED_B);
        assert_true(same(c, plain));
        ops->free(prepacked.data);
        free(a.data), free(b.data), free(c.data), free(plain.data);
    }
}

/* At the ends of their range, where sums are largest. */
static qd_mat extreme_codes(int64_t rows, int64_t cols, int bits) {
    qd_mat m = qd_mat_of(QD_NEW(uint8_t, rows * cols), QD_U8, rows, cols);
    for (int64_t i = 0; i < rows * cols; i++) {
        uint64_t key = i / cols < 2 ? (uint64_t)(i / cols) : qd_key((uint64_t)rows, (uint64_t)i);
        ((uint8_t *)m.data)[i] = (uint8_t)((key % 2 ? ~0U : 0) % (1U << bits));
    }
    return m;
}

static void check_codes(const int64_t s[3], int input_bits, int bits) {
    qd_mat x = extreme_codes(s[0], s[2], input_bits), w = extreme_codes(s[1], s[2], bits);
    qd_mat scales = drawn(1, s[0], false, normal), plain = drawn(s[0], s[1], false, normal),
           c = drawn(s[0], s[1], false, normal);
    int64_t words = qd_packed_words(s[2], bits);
    qd_packed weight = {qd_mat_of(QD_NEW(int32_t, s[1] * words), QD_I32, s[1], words),
                        drawn(s[1], 1, false, normal), .grid = {bits, 0, true}, s[2]};
    ops->pack(weight.words, w, bits);
    ops->matmul_integer(plain, x, scales.data, input_bits, weight, false);
    for (int64_t i = 0; i < s[0]; i++)
        for (int64_t j = 0; j < s[1]; j++) {
            double sum = 0, size = 0,
                   scale = (double)*at(scales, 0, i, false) * *at(weight.scales, j, 0, false);
            for (int64_t p = 0; p < s[2]; p++) {
                int term = (*(uint8_t *)qd_mat_at(x, i, p) - (1 << (input_bits - 1))) *
                           (*(uint8_t *)qd_mat_at(w, j, p) - (1 << (bits - 1)));
                sum += term;
                size += abs(term);
            }
            assert_true(fabs(*at(plain, i, j, false) - sum * scale) <= 4e-7 * size * fabs(scale));
        }
    void *prepacked = ops->alloc(ops->prepacked_bytes(s[1], s[2], input_bits, bits));
    ops->prepack_codes(prepacked, weight, input_bits);
    weight.prepacked = prepacked;
    ops->zero(weight.words);
    ops->matmul_integer(c, x, scales.data, input_bits, weight, false);
    assert_true(same(c, plain));
    ops->free(prepacked);
    free(x.data), free(w.data), free(scales.data), free(plain.data), free(c.data);
    free(weight.words.data), free(weight.scales.data);
}

static void codes_are_summed_exactly_prepacked_or_not(void **state) {
    (void)state;
    const int bits[][2] = {{4, 4}, {8, 4}, {4, 3}, {7, 7}, {8, 8}, {4, 8}};
    for (size_t i = 0; i < QD_COUNT(prepacked_sizes); i++)
        for (size_t j = 0; j < QD_COUNT(bits); j++)
            check_codes(prepacked_sizes[i], bits[j][0], bits[j][1]);
}

/* Rows of `out`: a product, an exact one, attention, a transform, and the transform's gradient. */
static void run_with_threads(qd_mat out, qd_mat x, int threads) {
    int64_t n = x.rows;
    qd_span spans[] = {{0, 100, 0, 100}, {100, (int32_t)n - 100, 100, (int32_t)n - 100}};
    qd_quantizer quantizer = {{x.data, x.data, x.data, 16, (int32_t)n / 16}, {4, 0, true}};
    qd_transform gradient = quantizer.transform;
    omp_set_num_threads(threads);
    ops->zero(out);
    ops->matmul(qd_mat_rows(out, 0, n), x, x, QD_TRANSPOSE_A | QD_APPROXIMATE);
    ops->matmul(qd_mat_rows(out, n, n), x, x, 0);
    ops->attend(qd_mat_rows(out, 2 * n, n), (qd_mat){0},
                (qd_attention){x, x, x, spans, 2, (int32_t)n, (int32_t)n, 32, {true}, 0.2F});
    ops->quantize((qd_quantized){qd_mat_rows(out, 3 * n, n)}, x, quantizer);
    gradient.scale = qd_mat_at(out, 4 * n, 0);
    gradient.left = qd_mat_at(out, 4 * n + 1, 0);
    gradient.right = qd_mat_at(out, 4 * n + 2, 0);
    ops->quantize_backward((qd_mat){0}, gradient, NULL, x, x, quantizer);
}

static void threads_change_no_bit(void **state) {
    (void)state;
    enum { N = 416 };
    int threads = omp_get_max_threads();
    qd_mat x = drawn(N, N, false, normal);
    qd_mat one = drawn(4 * N + 4, N, false, normal), several = drawn(one.rows, N, false, normal);
    run_with_threads(one, x, 1);
    run_with_threads(several, x, 5);
    omp_set_num_threads(threads);
    assert_true(same(one, several));
    free(x.data), free(one.data), free(several.data);
}

int main(void) {
    const char *why;
    ops = qd_backend_load("cpu", &why);
    if (!ops) {
        printf("1..1\nok 1 # SKIP %s\n", why);
        return !strstr(why, "QUANTD_CPU");
    }
    ops->open(0, fault);
    ops->describe(0, name, sizeof name);
    rounding = strstr(name, "BF16") ? 0x1p-6 : 0x1p-9;
    const struct CMUnitTest tests[] = {cmocka_unit_test(products_keep_their_precision),
                                       cmocka_unit_test(extreme_inputs_do_not_overflow),
                                       cmocka_unit_test(what_is_not_finite_stays_so),
                                       cmocka_unit_test(factors_give_back_the_ordered_matrix),
                                       cmocka_unit_test(prepacked_floats_give_the_same_bits),
                                       cmocka_unit_test(codes_are_summed_exactly_prepacked_or_not),
                                       cmocka_unit_test(a_transform_without_a_grid_keeps_fp32),
                                       cmocka_unit_test(gates_follow_their_definitions),
                                       cmocka_unit_test(rope_turns_only_the_rotary_dimensions),
                                       cmocka_unit_test(attention_takes_its_scale),
                                       cmocka_unit_test(threads_change_no_bit)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
