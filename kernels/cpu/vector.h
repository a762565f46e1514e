/* Vectors of the widest floats that this variant is compiled for, and the reductions that a
 * compiler may not reorder by itself. */
#pragma once

#include "kernels/math/grid.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

/* QD_ZIP takes lanes of a and b in turn, from lane i on. */
#define QD_ZIP_4(i) (i), (i) + QD_LANES, (i) + 1, (i) + 1 + QD_LANES
#define QD_ZIP_8(i) QD_ZIP_4(i), QD_ZIP_4((i) + 2)
#if defined(__AVX512F__)
enum { QD_LANES = 16 };
#define QD_ZIP(a, b, i) __builtin_shufflevector(a, b, QD_ZIP_8(i), QD_ZIP_8((i) + 4))
#elif defined(__AVX2__)
enum { QD_LANES = 8 };
#define QD_ZIP(a, b, i) __builtin_shufflevector(a, b, QD_ZIP_8(i))
#else
enum { QD_LANES = 4 };
#define QD_ZIP(a, b, i) __builtin_shufflevector(a, b, QD_ZIP_4(i))
#endif

typedef float qd_vec __attribute__((vector_size(QD_LANES * 4), aligned(4), may_alias));

#define QD_VEC(pointer) (*(qd_vec *)(pointer))

QD_INLINE int64_t qd_round_up(int64_t count, int64_t unit) {
    return qd_ceil_div(count, unit) * unit;
}

QD_INLINE int64_t qd_pad(int64_t count) {
    return qd_round_up(count, QD_LANES);
}

QD_INLINE float qd_vec_sum(qd_vec v) {
#if defined(__AVX512F__)
    return _mm512_reduce_add_ps(v);
#elif defined(__AVX2__)
    return ((v[0] + v[2]) + (v[1] + v[3])) + ((v[4] + v[6]) + (v[5] + v[7]));
#else
    return (v[0] + v[2]) + (v[1] + v[3]);
#endif
}

QD_INLINE qd_vec qd_vec_max(qd_vec a, qd_vec b) {
#if defined(__AVX512F__)
    return _mm512_max_ps(a, b);
#elif defined(__AVX2__)
    return _mm256_max_ps(a, b);
#else
    for (int i = 0; i < QD_LANES; i++)
        a[i] = QD_MAX(a[i], b[i]);
    return a;
#endif
}

QD_INLINE float qd_vec_largest(qd_vec v) {
#if defined(__AVX512F__)
    return _mm512_reduce_max_ps(v);
#else
    float a = QD_MAX(QD_MAX(v[0], v[2]), QD_MAX(v[1], v[3]));
#ifdef __AVX2__
    a = QD_MAX(a, QD_MAX(QD_MAX(v[4], v[6]), QD_MAX(v[5], v[7])));
#endif
    return a;
#endif
}

QD_INLINE bool qd_vec_holds(qd_vec v, float value) {
#if defined(__AVX512F__)
    return _mm512_cmpeq_ps_mask(v, _mm512_set1_ps(value));
#elif defined(__AVX2__)
    return _mm256_movemask_ps((qd_vec)(v == value));
#else
    return v[0] == value || v[1] == value || v[2] == value || v[3] == value;
#endif
}

/* Each round zips the first half of the vectors with the second. */
QD_INLINE void qd_vec_transpose(qd_vec v[QD_LANES]) {
#pragma GCC unroll 4
    for (int round = 1; round < QD_LANES; round *= 2) {
        qd_vec zipped[QD_LANES];
#pragma GCC unroll 8
        for (int i = 0; i < QD_LANES; i += 2) {
            zipped[i] = QD_ZIP(v[i / 2], v[(i + QD_LANES) / 2], 0);
            zipped[i + 1] = QD_ZIP(v[i / 2], v[(i + QD_LANES) / 2], QD_LANES / 2);
        }
#pragma GCC unroll 16
        for (int i = 0; i < QD_LANES; i++)
            v[i] = zipped[i];
    }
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

/* The largest of `floor` and of x. */
QD_INLINE float qd_largest(const float *x, int64_t count, float floor) {
    qd_vec most = (qd_vec){0} + floor;
    int64_t i = 0;
    for (; i + QD_LANES <= count; i += QD_LANES)
        most = qd_vec_max(most, QD_VEC(x + i));
    float largest = qd_vec_largest(most);
    for (; i < count; i++)
        largest = QD_MAX(largest, x[i]);
    return largest;
}

QD_INLINE qd_range qd_range_of(const float *x, int64_t count) {
    qd_vec below = {0}, above = {0};
    int64_t i = 0;
    for (; i + QD_LANES <= count; i += QD_LANES) {
        below = qd_vec_max(below, -QD_VEC(x + i));
        above = qd_vec_max(above, QD_VEC(x + i));
    }
    qd_range range = {-qd_vec_largest(below), qd_vec_largest(above)};
    for (; i < count; i++)
        range = (qd_range){QD_MIN(range.low, x[i]), QD_MAX(range.high, x[i])};
    return range;
}

/* The first place of `value`, or 0 if it is not there, as when it is NaN. */
QD_INLINE int64_t qd_find(const float *x, int64_t count, float value) {
    int64_t i = 0;
    while (i + QD_LANES <= count && !qd_vec_holds(QD_VEC(x + i), value))
        i += QD_LANES;
    while (i < count && x[i] != value)
        i++;
    return i < count ? i : 0;
}
