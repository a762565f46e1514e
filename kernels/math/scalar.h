/* Scalar arithmetic that C and CUDA both compile. It is free of branches and library calls where
 * that lets a C compiler vectorize the loop around it. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define QD_INLINE static __host__ __device__ __forceinline__
#define QD_DEVICE_INLINE static __device__ __forceinline__ /* for those that read a table */
#define QD_ON_DEVICE __device__
#define QD_UNROLLED _Pragma("unroll")
#else
#define QD_INLINE static inline __attribute__((always_inline))
#define QD_DEVICE_INLINE QD_INLINE
#define QD_ON_DEVICE
#define QD_UNROLLED _Pragma("GCC unroll 16")
#endif

#define QD_MIN(a, b) ((a) < (b) ? (a) : (b))
#define QD_MAX(a, b) ((a) > (b) ? (a) : (b))

typedef enum { QD_F32, QD_BF16, QD_F16, QD_I32, QD_U8 } qd_type;

QD_INLINE int64_t qd_type_size(qd_type type) {
    return type == QD_U8 ? 1 : type == QD_BF16 || type == QD_F16 ? 2 : 4;
}

QD_INLINE int64_t qd_ceil_div(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

QD_INLINE float qd_clamp(float x, float low, float high) {
    x = x < low ? low : x;
    return x > high ? high : x;
}

QD_INLINE uint32_t qd_float_bits(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

QD_INLINE float qd_bits_float(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* Numbers the floats in rising order. */
QD_INLINE float qd_ranked_float(uint32_t rank) {
    return qd_bits_float(rank >> 31 ? rank ^ 0x80000000U : ~rank);
}

QD_INLINE float qd_bf16_widen(uint16_t half) {
    return qd_bits_float((uint32_t)half << 16);
}

/* Both narrowings round to nearest, ties to even. */
QD_INLINE uint16_t qd_bf16_narrow(float x) {
    uint32_t bits = qd_float_bits(x);
    return (uint16_t)(x != x ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

QD_INLINE float qd_f16_widen(uint16_t half) {
    uint32_t rest = half & 0x7FFFU;
    float size = rest < 0x400    ? (float)(int32_t)rest * 0x1p-24F
                 : rest < 0x7C00 ? qd_bits_float((rest << 13) + 0x38000000U)
                                 : qd_bits_float(rest << 13 | 0x7F800000U);
    return qd_bits_float(qd_float_bits(size) | (uint32_t)(half & 0x8000U) << 16);
}

QD_INLINE uint16_t qd_f16_narrow(float x) {
    uint32_t bits = qd_float_bits(x) & 0x7FFFFFFFU;
    uint32_t rest = x != x                 ? 0x7E00
                    : fabsf(x) >= 65520.0F ? 0x7C00
                    : fabsf(x) < 0x1p-14F  ? (uint32_t)rintf(fabsf(x) * 0x1p24F)
                                           : (bits - 0x38000000U + 0xFFF + (bits >> 13 & 1)) >> 13;
    return (uint16_t)(rest | (qd_float_bits(x) >> 16 & 0x8000U));
}

/* Element i of an array of any type. */
QD_INLINE float qd_load(const void *data, qd_type type, int64_t i) {
    switch (type) {
    case QD_BF16:
        return qd_bf16_widen(((const uint16_t *)data)[i]);
    case QD_F16:
        return qd_f16_widen(((const uint16_t *)data)[i]);
    case QD_I32:
        return (float)((const int32_t *)data)[i];
    case QD_U8:
        return (float)((const uint8_t *)data)[i];
    default:
        return ((const float *)data)[i];
    }
}

QD_INLINE void qd_store_value(void *data, qd_type type, int64_t i, float x) {
    switch (type) {
    case QD_BF16:
        ((uint16_t *)data)[i] = qd_bf16_narrow(x);
        break;
    case QD_F16:
        ((uint16_t *)data)[i] = qd_f16_narrow(x);
        break;
    case QD_I32:
        ((int32_t *)data)[i] = (int32_t)x;
        break;
    case QD_U8:
        ((uint8_t *)data)[i] = (uint8_t)x;
        break;
    default:
        ((float *)data)[i] = x;
    }
}

/* e^x within 2 units in the last place, and exactly 0 below -87. */
QD_INLINE float qd_exp(float x) {
#ifdef __CUDA_ARCH__
    return x < -87.0F ? 0.0F : expf(x > 88.0F ? 88.0F : x);
#else
    float bounded = qd_clamp(x, -87.0F, 88.0F);
    /* Adding 1.5 * 2^23 leaves round(x / ln 2) in the low bits. */
    float shifted = bounded * 1.44269504F + 12582912.0F;
    float n = shifted - 12582912.0F;
    float r = bounded - n * 0.693359375F + n * 2.12194440e-4F;
    float series = 1.0F / 720 + r * (1.0F / 5040);
    series = 1.0F / 24 + r * (1.0F / 120 + r * series);
    series = 1.0F + r * (1.0F + r * (0.5F + r * (1.0F / 6 + r * series)));
    return series * (x < -87.0F ? 0.0F : qd_bits_float((qd_float_bits(shifted) + 127) << 23));
#endif
}

QD_INLINE float qd_sigmoid(float x) {
    return 1.0F / (1.0F + qd_exp(-x));
}
