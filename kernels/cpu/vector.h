/* Vectors of the widest floats that this variant is compiled for, and the reductions that a
 * compiler may not reorder by itself. */
#pragma once

#include "kernels/math/grid.h"

#ifdef __AVX2__
enum { QD_LANES = 8 };
#else
enum { QD_LANES = 4 };
#endif

typedef float qd_vec __attribute__((vector_size(QD_LANES * 4), aligned(4), may_alias));

#define QD_VEC(pointer) (*(qd_vec *)(pointer))

QD_INLINE int64_t qd_pad(int64_t count) {
    return qd_ceil_div(count, QD_LANES) * QD_LANES;
}

QD_INLINE float qd_vec_sum(qd_vec v) {
    float sum = (v[0] + v[2]) + (v[1] + v[3]);
#ifdef __AVX2__
    sum += (v[4] + v[6]) + (v[5] + v[7]);
#endif
    return sum;
}

QD_INLINE qd_vec qd_vec_max(qd_vec a, qd_vec b) {
#ifdef __AVX2__
    return __builtin_ia32_maxps256(a, b);
#else
    for (int i = 0; i < QD_LANES; i++)
        a[i] = QD_MAX(a[i], b[i]);
    return a;
#endif
}

QD_INLINE float qd_vec_largest(qd_vec v) {
    float a = QD_MAX(QD_MAX(v[0], v[2]), QD_MAX(v[1], v[3]));
#ifdef __AVX2__
    a = QD_MAX(a, QD_MAX(QD_MAX(v[4], v[6]), QD_MAX(v[5], v[7])));
#endif
    return a;
}

QD_INLINE float qd_dot(const float *a, const float *b, int64_t count) {
    qd_vec sums = {0};
    int64_t i = 0;
    for (; i + QD_LANES <= count; i += QD_LANES)
        sums += QD_VEC(a + i) * QD_VEC(b + i);
    float sum = qd_vec_sum(sums);
    for (; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

QD_INLINE float qd_sum(const float *x, int64_t count) {
    qd_vec sums = {0};
    int64_t i = 0;
    for (; i + QD_LANES <= count; i += QD_LANES)
        sums += QD_VEC(x + i);
    float sum = qd_vec_sum(sums);
    for (; i < count; i++)
        sum += x[i];
    return sum;
}

/* The largest of `floor` and of sign * x. */
QD_INLINE float qd_largest(const float *x, int64_t count, float sign, float floor) {
    qd_vec most = (qd_vec){0} + floor;
    int64_t i = 0;
    for (; i + QD_LANES <= count; i += QD_LANES)
        most = qd_vec_max(most, sign * QD_VEC(x + i));
    float largest = qd_vec_largest(most);
    for (; i < count; i++)
        largest = QD_MAX(largest, sign * x[i]);
    return largest;
}

QD_INLINE qd_range qd_range_of(const float *x, int64_t count) {
    return (qd_range){-qd_largest(x, count, -1, 0), qd_largest(x, count, 1, 0)};
}

/* The first place of `value`, or 0 if it is not there, as when it is NaN. */
QD_INLINE int64_t qd_find(const float *x, int64_t count, float value) {
    int64_t i = 0;
#ifdef __AVX2__
    while (i + QD_LANES <= count && !__builtin_ia32_movmskps256((qd_vec)(QD_VEC(x + i) == value)))
        i += QD_LANES;
#endif
    while (i < count && x[i] != value)
        i++;
    return i < count ? i : 0;
}
