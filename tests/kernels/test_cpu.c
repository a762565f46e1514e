/* The CPU's products and factoring against plain loops in double precision, since the self-test
 * takes the CPU as its reference. */
#include "tests/unit/support.h"

#include "kernels/math/random.h"
#include "kernels/module.h"

static const qd_ops *ops;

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
                                {8200, 9, 8}, {9, 8200, 8},   {1, 40, 64}};
    for (size_t i = 0; i < QD_COUNT(sizes); i++)
        for (int flags = 0; flags < (sizes[i][0] == sizes[i][1] ? 2 : 1) * QD_UPPER; flags++) {
            check_product(sizes[i], flags, normal, 1e-5);
            check_product(sizes[i], flags | QD_APPROXIMATE, normal, 0x1p-9);
        }
}

static void extreme_inputs_do_not_overflow(void **state) {
    (void)state;
    const int64_t size[] = {20, 20, 600};
    for (int flags = QD_APPROXIMATE; flags < QD_APPROXIMATE + QD_ACCUMULATE; flags++) {
        check_product(size, flags, constant, 0x1p-9);
        check_product(size, flags, tiny, 0x1p-9);
        /* One value takes up its run's range, which leaves about what bf16 would. */
        check_product(size, flags, with_outliers, 0x1p-7);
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

int main(void) {
    const char *why;
    ops = qd_backend_load("cpu", &why);
    assert_non_null(ops);
    ops->open(0, fault);
    const struct CMUnitTest tests[] = {cmocka_unit_test(products_keep_their_precision),
                                       cmocka_unit_test(extreme_inputs_do_not_overflow),
                                       cmocka_unit_test(what_is_not_finite_stays_so),
                                       cmocka_unit_test(factors_give_back_the_ordered_matrix)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
