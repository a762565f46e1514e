/* Quantization grids: fitting one to a range, rounding onto it, and the gradients of both.
 * A value is scale * (code - zero), with codes 0 .. 2^bits - 1. */
#pragma once

#include "kernels/math/scalar.h"

typedef struct {
    int32_t bits;  /* 0: values are left as they are */
    int32_t group; /* columns that share a scale; 0: the whole row */
    bool symmetric;
    bool full_range;    /* symmetric only: absmax lands on (2^b - 1) / 2, not on 2^(b-1) - 1 */
    qd_type scale_type; /* scales are rounded to it before codes are chosen */
} qd_grid;

/* One group's grid. */
typedef struct {
    float scale, zero;
} qd_cell;

/* A group's range, always widened to hold 0; also a gradient with respect to one. */
typedef struct {
    float low, high;
} qd_range;

QD_INLINE int64_t qd_grid_group(qd_grid grid, int64_t cols) {
    return grid.group ? grid.group : cols;
}

QD_INLINE float qd_grid_top(qd_grid grid) {
    return (float)((1 << grid.bits) - 1);
}

/* The zero of every symmetric cell. */
QD_INLINE float qd_grid_middle(qd_grid grid) {
    return (float)(1 << (grid.bits - 1));
}

/* The steps that absmax (symmetric) or high - low spans. */
QD_INLINE float qd_grid_steps(qd_grid grid) {
    return !grid.symmetric   ? qd_grid_top(grid)
           : grid.full_range ? qd_grid_top(grid) / 2
                             : qd_grid_middle(grid) - 1;
}

/* The nearest scale that `type` holds and that can be divided by. */
QD_INLINE float qd_scale_round(float scale, qd_type type) {
    if (type == QD_F16)
        return qd_f16_widen(qd_f16_narrow(qd_clamp(scale, 0x1p-24F, 65504.0F)));
    scale = scale < 0x1p-100F ? 0x1p-100F : scale;
    return type == QD_BF16 ? qd_bf16_widen(qd_bf16_narrow(scale)) : scale;
}

QD_INLINE qd_cell qd_cell_fit(qd_grid grid, qd_range range) {
    float span = grid.symmetric ? QD_MAX(range.high, -range.low) : range.high - range.low;
    qd_cell cell;
    cell.scale = qd_scale_round(span / qd_grid_steps(grid), grid.scale_type);
    cell.zero = grid.symmetric ? qd_grid_middle(grid)
                               : qd_clamp(rintf(-range.low / cell.scale), 0, qd_grid_top(grid));
    return cell;
}

/* `top` is qd_grid_top, taken out of the caller's loop. */
QD_INLINE float qd_cell_code(qd_cell cell, float top, float x) {
    return qd_clamp(rintf(x / cell.scale) + cell.zero, 0, top);
}

QD_INLINE float qd_cell_value(qd_cell cell, float code) {
    return cell.scale * (code - cell.zero);
}

/* A group with learned clips, ready to round. */
typedef struct {
    qd_range range;  /* of its values */
    qd_range shrink; /* the sigmoids of the two clips, or 1 */
    qd_range bounds; /* values are clamped to these first: infinite unless `clamp` */
    qd_cell cell;
    float top;
} qd_group;

/* `clips` is NULL or the logits {low, high}. */
QD_INLINE qd_group qd_group_fit(qd_grid grid, qd_range range, const float *clips, bool clamp) {
    qd_group group;
    group.range = range;
    group.shrink.low = clips ? qd_sigmoid(clips[0]) : 1.0F;
    group.shrink.high = clips ? qd_sigmoid(clips[1]) : 1.0F;
    qd_range clipped = {range.low * group.shrink.low, range.high * group.shrink.high};
    group.bounds.low = clamp ? clipped.low : -INFINITY;
    group.bounds.high = clamp ? clipped.high : INFINITY;
    group.cell = qd_cell_fit(grid, clipped);
    group.top = qd_grid_top(grid);
    return group;
}

QD_INLINE float qd_group_code(qd_group group, float x) {
    return qd_cell_code(group.cell, group.top, qd_clamp(x, group.bounds.low, group.bounds.high));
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
    float steps = qd_clamp(x, group.bounds.low, group.bounds.high) / group.cell.scale;
    float unbounded = rintf(steps) + group.cell.zero;
    float code = qd_clamp(unbounded, 0, group.top);
    float through = code == unbounded ? dy : 0.0F;
    qd_group_grad grad;
    grad.scale = dy * (code - group.cell.zero) - through * steps;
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
        float span = (sum.scale - sum.off_grid * clipped.low / group.cell.scale) / group.top;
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
