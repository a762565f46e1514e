/* Quantization grids: fitting one to a range, rounding onto it, and the gradients of both.
 * A value is scale * (code - zero). Integer codes run from 0 to 2^bits - 1. With any other levels
 * the code is the level's own value, and zero is 0. */
#pragma once

#include "kernels/math/scalar.h"

typedef enum {
    QD_INTEGERS,
    QD_E2M1,
    QD_E4M3,
    QD_IQ4, /* ggml's 16 uneven levels. The rest are its lattices: see lattice.h */
    QD_IQ3_S,
    QD_IQ3_XXS,
    QD_IQ2_S,
    QD_IQ2_XS,
    QD_IQ2_XXS,
} qd_levels;

typedef enum {
    QD_PLAIN_SCALE,
    QD_SIGNED_SCALE, /* symmetric: its sign puts the largest magnitude on the lowest code */
    QD_POWER_SCALE,  /* a power of two */
    QD_E4M3_SCALE,   /* an E4M3 number times the grid's `unit` */
} qd_scaling;

enum { QD_BLOCK = 32, QD_SUPER_BLOCK = 256 }; /* ggml's, in columns */

typedef struct {
    int32_t bits;  /* 0: values are left as they are */
    int32_t group; /* columns that share a scale; 0: the whole row */
    bool symmetric;
    bool full_range;    /* symmetric only: absmax lands on (2^b - 1) / 2, not on 2^(b-1) - 1 */
    qd_type scale_type; /* scales are rounded to it before codes are chosen */
    /* Gradients are only for grids that leave the rest 0. */
    qd_levels levels;
    qd_scaling scaling;
    float unit;
    bool ggml;          /* one of its types, whose zeros are fractions */
    int32_t scale_bits; /* for those with super-blocks: see qd_multiples_of */
} qd_grid;

/* One group's grid. */
typedef struct {
    float scale, zero;
} qd_qparams;

/* A group's range, always widened to hold 0; also a gradient with respect to one. */
typedef struct {
    float low, high;
} qd_range;

QD_INLINE int64_t qd_grid_group(qd_grid grid, int64_t cols) {
    return grid.group ? grid.group : cols;
}

QD_INLINE bool qd_grid_is_float(qd_grid grid) {
    return grid.levels == QD_E2M1 || grid.levels == QD_E4M3;
}

QD_INLINE bool qd_grid_is_lattice(qd_grid grid) {
    return grid.levels >= QD_IQ3_S;
}

/* Such a grid is fitted and rounded by blocks.h, and not by the functions here. */
QD_INLINE bool qd_grid_has_blocks(qd_grid grid) {
    return grid.ggml && grid.group <= QD_BLOCK;
}

QD_INLINE float qd_grid_top(qd_grid grid) {
    return grid.levels == QD_E2M1   ? 6.0F
           : grid.levels == QD_E4M3 ? 448.0F
                                    : (float)((1 << grid.bits) - 1);
}

/* The zero of every symmetric group. */
QD_INLINE float qd_grid_middle(qd_grid grid) {
    return grid.levels ? 0.0F : (float)(1 << (grid.bits - 1));
}

/* The steps that absmax (symmetric) or high - low spans. */
QD_INLINE float qd_grid_steps(qd_grid grid) {
    return !grid.symmetric || grid.levels    ? qd_grid_top(grid)
           : grid.scaling == QD_SIGNED_SCALE ? qd_grid_middle(grid)
           : grid.full_range                 ? qd_grid_top(grid) / 2
                                             : qd_grid_middle(grid) - 1;
}

/* The nearest scale that `type` holds and that can be divided by. */
QD_INLINE float qd_scale_round(float scale, qd_type type) {
    if (type == QD_F16)
        return qd_f16_widen(qd_f16_narrow(qd_clamp(scale, 0x1p-24F, 65504.0F)));
    scale = scale < 0x1p-100F ? 0x1p-100F : scale;
    return type == QD_BF16 ? qd_bf16_widen(qd_bf16_narrow(scale)) : scale;
}

QD_INLINE float qd_power_below(float x) {
    return qd_bits_float(qd_float_bits(x) & 0x7F800000U);
}

/* The nearest E2M1 or E4M3 number; ties go to an even mantissa. */
QD_INLINE float qd_small_float(qd_levels levels, float x) {
    float top = levels == QD_E2M1 ? 6.0F : 448.0F, least = levels == QD_E2M1 ? 1.0F : 0x1p-6F;
    x = qd_clamp(x, -top, top);
    float step = QD_MAX(qd_power_below(x), least) * (levels == QD_E2M1 ? 0.5F : 0.125F);
    return rintf(x / step) * step;
}

QD_INLINE float qd_iq4_level(int32_t place) {
    /* Signed bytes: -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113. */
    uint32_t four = place < 4    ? 0xBFAD9881
                    : place < 8  ? 0xF6EADDCF
                    : place < 12 ? 0x26190D01
                                 : 0x71594535;
    return (float)((int32_t)(four << (24 - 8 * (place & 3))) >> 24);
}

/* A lattice's magnitudes, in units of the least: 1, 3.125 and 5.375, or the odd numbers to 15. */
QD_INLINE float qd_lattice_level(qd_levels levels, int32_t place) {
    float odd = (float)(2 * place + 1);
    return levels >= QD_IQ2_S                   ? odd + (float)(place * (place + 1)) / 16
           : levels == QD_IQ3_XXS && place == 7 ? 15.5F
                                                : odd;
}

/* A lattice's code is stored as its magnitude's place, plus this if it is negative. */
QD_INLINE int32_t qd_lattice_sign(qd_levels levels) {
    return levels >= QD_IQ2_S ? 4 : 8;
}

/* A code's stored bits, and back. Scaled down, a small float's bits are the top ones of an fp16. */
QD_INLINE int32_t qd_code_bits(qd_levels levels, float code) {
    if (!levels)
        return (int32_t)code;
    uint16_t half = qd_f16_narrow(code * (levels == QD_E2M1 ? 0x1p-14F : 0x1p-8F));
    return levels == QD_E2M1 ? (half >> 12 & 8) | (half >> 9 & 7)
                             : (half >> 8 & 128) | (half >> 7 & 127);
}

QD_INLINE float qd_bits_code(qd_levels levels, int32_t bits) {
    if (!levels)
        return (float)bits;
    if (levels == QD_IQ4)
        return qd_iq4_level(bits);
    if (levels >= QD_IQ3_S) {
        float size = qd_lattice_level(levels, bits & (qd_lattice_sign(levels) - 1));
        return bits & qd_lattice_sign(levels) ? -size : size;
    }
    int32_t half = levels == QD_E2M1 ? (bits & 8) << 12 | (bits & 7) << 9
                                     : (bits & 128) << 8 | (bits & 127) << 7;
    return qd_f16_widen((uint16_t)half) * (levels == QD_E2M1 ? 0x1p14F : 0x1p8F);
}

QD_INLINE qd_qparams qd_qparams_fit(qd_grid grid, qd_range range) {
    float span = grid.symmetric ? QD_MAX(range.high, -range.low) : range.high - range.low;
    float scale = span / qd_grid_steps(grid);
    if (grid.scaling == QD_POWER_SCALE) /* the largest magnitude lands between 3.5 and 7 */
        scale = qd_power_below(scale * (6 / 3.5F));
    if (grid.scaling == QD_E4M3_SCALE)
        scale = QD_MAX(qd_small_float(QD_E4M3, scale / grid.unit), 0x1p-9F) * grid.unit;
    qd_qparams qparams = {qd_scale_round(scale, grid.scale_type), qd_grid_middle(grid)};
    if (grid.scaling == QD_SIGNED_SCALE && range.high > -range.low)
        qparams.scale = -qparams.scale;
    if (!grid.symmetric)
        qparams.zero = qd_clamp(rintf(-range.low / qparams.scale), 0, qd_grid_top(grid));
    return qparams;
}

QD_INLINE float qd_qparams_code(qd_qparams qparams, qd_grid grid, float x) {
    if (grid.levels)
        return qd_small_float(grid.levels, x / qparams.scale);
    /* The zero is added after rounding, so that it cannot move a tie. */
    return qd_clamp(rintf(x / qparams.scale) + qparams.zero, 0, qd_grid_top(grid));
}

QD_INLINE float qd_qparams_value(qd_qparams qparams, float code) {
    return qparams.scale * (code - qparams.zero);
}

/* Within a super-block, the scales are whole multiples of one fp16 number, its unit, and so are the
 * offsets, scale * zero, of another. A scale's multiple is stored as a count of steps from `least`,
 * and is never 0. An offset's is from 0 to `most`. */
typedef struct {
    float least, most, step;
} qd_multiples;

QD_INLINE qd_multiples qd_multiples_of(qd_grid grid) {
    float count = (float)(1 << grid.scale_bits);
    qd_multiples odd = {1, 2 * count - 1, 2}, with_sign = {-count / 2, count / 2 - 1, 1};
    qd_multiples plain = {0, count - 1, 1};
    return qd_grid_is_lattice(grid) ? odd : grid.symmetric ? with_sign : plain;
}

/* A group with learned clips, ready to round. */
typedef struct {
    qd_range range;  /* of its values */
    qd_range shrink; /* the sigmoids of the two clips, or 1 */
    qd_range bounds; /* values are clamped to these first: infinite unless `clamp` */
    qd_qparams qparams;
    qd_grid grid;
} qd_group;

/* `clips` is NULL or the logits {low, high}. */
QD_INLINE qd_range qd_clips_shrink(const float *clips) {
    qd_range shrink = {clips ? qd_sigmoid(clips[0]) : 1.0F, clips ? qd_sigmoid(clips[1]) : 1.0F};
    return shrink;
}

QD_INLINE qd_group qd_group_fit(qd_grid grid, qd_range range, qd_range shrink, bool clamp) {
    qd_group group;
    group.range = range;
    group.shrink = shrink;
    qd_range clipped = {range.low * group.shrink.low, range.high * group.shrink.high};
    group.bounds.low = clamp ? clipped.low : -INFINITY;
    group.bounds.high = clamp ? clipped.high : INFINITY;
    group.qparams = qd_qparams_fit(grid, clipped);
    group.grid = grid;
    return group;
}

QD_INLINE float qd_group_code(qd_group group, float x) {
    return qd_qparams_code(group.qparams, group.grid,
                           qd_clamp(x, group.bounds.low, group.bounds.high));
}

/* One value's share of a group's gradients. All but `x` are summed over the group. */
typedef struct {
    float x;
    float scale;
    float off_grid;  /* what the ends of the grid cut off; it moves an asymmetric zero */
    float low, high; /* with respect to the bounds */
} qd_group_grad;

/* Rounding is straight-through. `dy` is the gradient of the rounded value. */
QD_INLINE qd_group_grad qd_group_backward(qd_group group, float x, float dy) {
    float steps = qd_clamp(x, group.bounds.low, group.bounds.high) / group.qparams.scale;
    float unbounded = rintf(steps) + group.qparams.zero;
    float code = qd_clamp(unbounded, 0, qd_grid_top(group.grid));
    float through = code == unbounded ? dy : 0.0F;
    qd_group_grad grad;
    grad.scale = dy * (code - group.qparams.zero) - through * steps;
    grad.off_grid = dy - through;
    grad.low = x < group.bounds.low ? through : 0.0F;
    grad.high = x > group.bounds.high ? through : 0.0F;
    grad.x = through - grad.low - grad.high;
    return grad;
}

/* Carries a group's summed gradients back through its fit. `extremes` goes to the first smallest
 * and the first largest value of the group (to none where the range was widened to 0), and `clips`
 * to the two logits. */
QD_INLINE void qd_group_fit_backward(qd_grid grid, qd_group group, qd_group_grad sum,
                                     qd_range *extremes, qd_range *clips) {
    qd_range clipped = {group.range.low * group.shrink.low, group.range.high * group.shrink.high};
    qd_range grad = {sum.low, sum.high};
    if (!grid.symmetric) {
        float span =
            (sum.scale - sum.off_grid * clipped.low / group.qparams.scale) / qd_grid_top(grid);
        grad.low += sum.off_grid - span;
        grad.high += span;
    } else if (clipped.high >= -clipped.low) {
        grad.high += sum.scale / qd_grid_steps(grid);
    } else {
        grad.low -= sum.scale / qd_grid_steps(grid);
    }
    extremes->low = group.range.low < 0 ? grad.low * group.shrink.low : 0.0F;
    extremes->high = group.range.high > 0 ? grad.high * group.shrink.high : 0.0F;
    clips->low = grad.low * clipped.low * (1 - group.shrink.low);
    clips->high = grad.high * clipped.high * (1 - group.shrink.high);
}
