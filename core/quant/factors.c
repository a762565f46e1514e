#include "core/quant/factors.h"

#include "core/base/memory.h"
#include "kernels/math/random.h"

qd_transform qd_factors_of(const qd_tensor_spec *linear) {
    int32_t width = (int32_t)linear->shape.cols, a = (int32_t)sqrt(width);
    if (linear->reads == QD_READS_HEADS && linear->head_dim <= QD_MAX_FACTOR)
        return (qd_transform){.a = width / linear->head_dim, .c = linear->head_dim};
    while (a > 1 && (width % a || (width % 4 != 2 && (a + width / a) % 2)))
        a--;
    return (qd_transform){.a = a, .c = width / a};
}

bool qd_check_factors(const qd_arch *arch, qd_error *err) {
    QD_EACH_LINEAR (spec, arch)
        if (qd_factors_of(spec).c > QD_MAX_FACTOR)
            return qd_fail(err, QD_INVALID,
                           "The %ld columns of %s have no two factors of at most %d, which a "
                           "transform needs. Choose a method without one.",
                           spec->shape.cols, qd_first_module(spec).text, QD_MAX_FACTOR);
    return true;
}

/* Gram-Schmidt on Gaussian rows. */
void qd_random_orthogonal(float *matrix, int64_t n, uint64_t key) {
    QD_AUTOFREE double *rows = QD_NEW(double, n *n);
    for (int64_t i = 0; i < n; i++) {
        double *row = rows + i * n;
        for (int64_t j = 0; j < n; j++)
            row[j] = qd_normal(qd_key(key, (uint64_t)(i * n + j)));
        for (const double *other = rows; other <= row; other += n) {
            double dot = 0;
            for (int64_t j = 0; j < n; j++)
                dot += row[j] * other[j];
            for (int64_t j = 0; j < n; j++)
                row[j] = other < row ? row[j] - dot * other[j] : row[j] / sqrt(dot);
        }
        for (int64_t j = 0; j < n; j++)
            matrix[i * n + j] = (float)row[j];
    }
}

static bool is_prime(int32_t n) {
    for (int32_t d = 2; d * d <= n; d++)
        if (n % d == 0)
            return false;
    return n > 1;
}

static bool first_paley(int32_t n) {
    return n % 4 == 0 && is_prime(n - 1);
}

static bool second_paley(int32_t n) {
    return n % 8 == 4 && is_prime(n / 2 - 1);
}

static bool has_hadamard(int32_t n) {
    while (n % 2 == 0 && !first_paley(n) && !second_paley(n))
        n /= 2;
    return n == 1 || n % 2 == 0;
}

/* The conference matrix of order q + 1: quadratic characters modulo the prime q, with a border. */
static int conference(int32_t q, int32_t i, int32_t j) {
    if (i == j || !i || !j)
        return i == j ? 0 : !j && q % 4 == 3 ? -1 : 1;
    for (int32_t root = 1; root <= q / 2; root++)
        if (root * root % q == (j - i + q) % q)
            return 1;
    return -1;
}

static int hadamard_entry(int32_t n, int32_t i, int32_t j) {
    int sign = 1;
    for (; n > 1 && (has_hadamard(n / 2) && n % 2 == 0); i %= n, j %= n) {
        n /= 2;
        sign *= i >= n && j >= n ? -1 : 1;
    }
    if (n == 1)
        return sign;
    if (first_paley(n))
        return sign * (i == j ? 1 : conference(n - 1, i, j));
    int entry = conference(n / 2 - 1, i / 2, j / 2);
    return sign * (entry ? (i % 2 && j % 2 ? -entry : entry) : i % 2 || j % 2 ? -1 : 1);
}

qd_transform qd_hadamard_factors(int32_t width) {
    qd_transform best = {0};
    int best_count = -1;
    for (int32_t a = (int32_t)sqrt(width); a * QD_MAX_FACTOR >= width; a--) {
        int count = width % a ? -1 : has_hadamard(a) + has_hadamard(width / a);
        if (count > best_count) {
            best = (qd_transform){.a = a, .c = width / a};
            best_count = count;
        }
    }
    return best;
}

void qd_hadamard(float *matrix, int32_t n, uint64_t key) {
    if (!has_hadamard(n)) {
        qd_random_orthogonal(matrix, n, key);
        return;
    }
    for (int32_t i = 0; i < n; i++)
        for (int32_t j = 0; j < n; j++)
            matrix[i * n + j] = (float)(hadamard_entry(n, i, j) / sqrt(n));
}
