/* Rounding onto ggml's types, a group of 16 or 32 columns at a time.
 *
 * A group's scale is chosen only when its turn comes, after the errors of the groups before it have
 * moved its values. Each of several scales is tried in full, with GPTQ's feedback inside the group,
 * and the one with the least loss is kept. Trials round differently, so the best of them also wins
 * by luck, which a scale that is fixed beforehand cannot.
 *
 * The functions work on QD_BLOCK_ROWS rows at once, which whoever includes this defines: a few
 * vectors' worth on a CPU, and 1 on a GPU. */
#pragma once

#include "kernels/math/lattice.h"
#include "kernels/math/search.h"

typedef float qd_lanes[QD_BLOCK_ROWS];

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares its argument
#define QD_EACH_LANE(i) for (int i = 0; (i) < QD_BLOCK_ROWS; (i)++)

/* With gaps g between the targets and the rounded values, a group's loss is the sum over its places
 * j of importance[j] (g[j] + the sum over k > j of shares[j][k] g[k])^2. */
typedef struct {
    float *importance;
    float (*shares)[QD_BLOCK]; /* NULL without feedback */
} qd_group_metric;

/* One way to round a group. */
typedef struct {
    qd_lanes scale, zero, loss;
    qd_lanes codes[QD_BLOCK];
} qd_group_trial;

/* What its trials' scales are made from. */
typedef struct {
    qd_lanes low, high, squares;
    qd_lanes scale_unit, offset_unit; /* of its super-block */
} qd_group_reach;

/* `u` is the group's part of row j of the factor. */
QD_INLINE void qd_metric_set_row(const qd_group_metric *metric, int j, const float *u, int size) {
    metric->importance[j] = u[j] * u[j];
    for (int k = j + 1; k < size; k++)
        metric->shares[j][k] = u[k] / u[j];
}

/* sum = start + the shares of place j in the gaps after it. */
QD_INLINE void qd_feed_back(float *sum, const float *start, const qd_group_metric *metric, int j,
                            qd_lanes *gaps, int size) {
    qd_lanes total;
    QD_EACH_LANE (i)
        total[i] = start[i];
    for (int k = size - 1; metric->shares && k > j; k--)
        QD_EACH_LANE (i)
            total[i] += metric->shares[j][k] * gaps[k][i];
    QD_EACH_LANE (i)
        sum[i] = total[i];
}

/* The scale that a group would have by the fixed rule, before it is rounded, and without a sign. */
QD_DEVICE_INLINE float qd_plain_scale(qd_grid grid, float low, float high, float squares) {
    float largest = QD_MAX(high, -low);
    if (qd_grid_is_lattice(grid)) {
        float by_size = sqrtf(squares / (float)grid.group) / qd_lattice_of(grid.levels).typical;
        return QD_MAX(by_size, largest / (grid.levels >= QD_IQ2_S ? 6.5F : 17.0F));
    }
    return grid.levels      ? largest / 127
           : grid.symmetric ? largest / qd_grid_middle(grid)
                            : (high - low) / qd_grid_top(grid);
}

/* Finds the units of the super-block at column `start` of a row, and leaves them in each of its
 * groups' scale and zero. `zeros` may be NULL. */
QD_DEVICE_INLINE void qd_set_units(float *scales, float *zeros, qd_grid grid, const void *weights,
                                   qd_type type, int64_t start) {
    float scale = 0, offset = 0;
    for (int64_t first = start; first < start + QD_SUPER_BLOCK; first += grid.group) {
        float low = 0, high = -INFINITY, squares = 0;
        for (int64_t j = first; j < first + grid.group; j++) {
            float x = qd_load(weights, type, j);
            low = QD_MIN(low, x);
            high = QD_MAX(high, x);
            squares += x * x;
        }
        float own = qd_plain_scale(grid, low, high, squares);
        scale = QD_MAX(scale, own);
        offset = QD_MAX(offset, -low);
    }
    /* Feedback will move the values, and a group that outgrew its unit would be clipped. So would
     * one whose unit is rounded down below fp16's normal range, where the steps are coarse. */
    float room = (grid.symmetric ? 1.2F : 1.05F) / qd_multiples_of(grid).most;
    scale = qd_scale_round(scale * room + 0x1p-25F, QD_F16);
    offset = qd_scale_round(offset * room + 0x1p-25F, QD_F16);
    for (int64_t g = start / grid.group; g < (start + QD_SUPER_BLOCK) / grid.group; g++) {
        scales[g] = scale;
        if (zeros)
            zeros[g] = offset;
    }
}

/* Makes the scales storable. */
QD_INLINE void qd_round_scales(float *scales, qd_grid grid, const float *units) {
    qd_multiples m = qd_multiples_of(grid);
    if (!grid.scale_bits) {
        QD_EACH_LANE (i)
            scales[i] = copysignf(qd_scale_round(fabsf(scales[i]), QD_F16), scales[i]);
        return;
    }
    QD_EACH_LANE (i) {
        float steps = rintf((scales[i] / units[i] - m.least) / m.step);
        float multiple = qd_clamp(m.least + steps * m.step, m.least, m.most);
        scales[i] = units[i] * (multiple == 0 ? (scales[i] < 0 && m.least < 0 ? -1 : 1) : multiple);
    }
}

/* Each end of the range moves in, or a little out, by a part of a step. */
QD_INLINE void qd_propose_ends(qd_group_trial *t, qd_grid grid, const qd_group_reach *r,
                               int index) {
    float top = qd_grid_top(grid), most = qd_multiples_of(grid).most;
    int low_place = index / QD_END_TRIALS, high_place = index % QD_END_TRIALS;
    float from_low = index < 0 ? 0 : (0.6F - 0.25F * (float)low_place) / top;
    float from_high = index < 0 ? 0 : (0.6F - 0.25F * (float)high_place) / top;
    qd_lanes offsets;
    QD_EACH_LANE (i)
        offsets[i] = -r->low[i] - from_low * (r->high[i] - r->low[i]);
    if (grid.scale_bits) {
        QD_EACH_LANE (i)
            offsets[i] =
                r->offset_unit[i] * qd_clamp(rintf(offsets[i] / r->offset_unit[i]), 0, most);
    } else {
        QD_EACH_LANE (i)
            offsets[i] = copysignf(qd_scale_round(fabsf(offsets[i]), QD_F16), offsets[i]);
    }
    QD_EACH_LANE (i) {
        float span = r->high[i] - from_high * (r->high[i] - r->low[i]) + offsets[i];
        t->scale[i] = QD_MAX(span, 0) / top;
    }
    qd_round_scales(t->scale, grid, r->scale_unit);
    QD_EACH_LANE (i)
        t->zero[i] = offsets[i] / t->scale[i];
}

/* Where the value of largest magnitude lands, in codes from the zero. */
QD_INLINE float qd_landing(qd_grid grid, int index) {
    float lowest = grid.levels ? 127 : qd_grid_middle(grid);
    if (index < 0)
        return -lowest;
    if (!grid.levels)
        return (1.5F + 0.16F * lowest) * (float)index / (QD_SIGNED_TRIALS - 1) - lowest - 1;
    int place = index / 2; /* uneven levels are worth trying from both ends */
    return (index % 2 ? 113 : -127) * (1.12F - 0.034F * (float)place);
}

/* Sets the scale and zero of a trial. An `index` of -1 is the fixed rule's. */
QD_DEVICE_INLINE void qd_propose(qd_group_trial *t, qd_grid grid, const qd_group_reach *r,
                                 int index) {
    if (!grid.symmetric) {
        qd_propose_ends(t, grid, r, index);
        return;
    }
    if (qd_grid_is_lattice(grid)) {
        int away = (index + 2) / 2; /* among the multiples, on each side in turn */
        float steps = (float)(index % 2 ? away : -away);
        QD_EACH_LANE (i)
            t->scale[i] = qd_plain_scale(grid, r->low[i], r->high[i], r->squares[i]) +
                          2 * steps * r->scale_unit[i];
    } else {
        float landing = qd_landing(grid, index);
        QD_EACH_LANE (i)
            t->scale[i] = (r->high[i] > -r->low[i] ? r->high[i] : r->low[i]) / landing;
    }
    qd_round_scales(t->scale, grid, r->scale_unit);
    QD_EACH_LANE (i)
        t->zero[i] = qd_grid_middle(grid);
}

QD_INLINE float qd_iq4_nearest(float x) {
    float level = qd_iq4_level(0);
    QD_UNROLLED
    for (int32_t place = 1; place < 16; place++)
        level += x > (qd_iq4_level(place - 1) + qd_iq4_level(place)) / 2
                     ? qd_iq4_level(place) - qd_iq4_level(place - 1)
                     : 0;
    return level;
}

/* Fills the codes and the loss, one place at a time. */
QD_INLINE void qd_try_levels(qd_group_trial *t, qd_grid grid, const qd_group_metric *metric,
                             qd_lanes *targets) {
    qd_lanes gaps[QD_BLOCK], inverse, x;
    float top = qd_grid_top(grid);
    QD_EACH_LANE (i) {
        inverse[i] = 1 / t->scale[i];
        t->loss[i] = 0;
    }
    for (int j = grid.group - 1; j >= 0; j--) {
        qd_feed_back(x, targets[j], metric, j, gaps, grid.group);
        if (grid.levels) {
            QD_EACH_LANE (i)
                t->codes[j][i] = qd_iq4_nearest(x[i] * inverse[i]);
        } else {
            QD_EACH_LANE (i)
                t->codes[j][i] = qd_clamp(rintf(x[i] * inverse[i] + t->zero[i]), 0, top);
        }
        float importance = metric->importance[j];
        QD_EACH_LANE (i) {
            float value = t->scale[i] * (t->codes[j][i] - t->zero[i]);
            gaps[j][i] = targets[j][i] - value;
            t->loss[i] += importance * (x[i] - value) * (x[i] - value);
        }
    }
}

enum { QD_LATTICE_RUN = 8 }; /* columns that are rounded together */

/* Replaces `width` magnitudes by the lattice's nearest point, where `weights` says what each one's
 * squared error counts. A point's cost is that of its low digits plus that of its high ones, and
 * points with the same high digits are adjacent, so most points take a single comparison. The low
 * digits ride in the last bits of their cost. `base` and `width` must be constants. */
QD_DEVICE_INLINE void qd_nearest_point(qd_lanes *sizes, const float *weights, qd_levels levels,
                                       int base, int width) {
    enum { MOST_HALVES = 81, TAG = 127 };
    qd_lattice lattice = qd_lattice_of(levels);
    int half = width / 2, halves = base == 3 ? 81 : 64;
    qd_lanes costs[32], lows[MOST_HALVES], best, points;
    for (int at = 0; at < width * base; at++) {
        float level = qd_lattice_level(levels, at % base), weight = weights[at / base];
        QD_EACH_LANE (i)
            costs[at][i] = weight * (sizes[at / base][i] - level) * (sizes[at / base][i] - level);
    }
    for (int low = 0; low < halves; low++)
        QD_EACH_LANE (i) {
            float cost = 0x1p-100F; /* so that no tag makes a subnormal number */
            QD_UNROLLED
            for (int j = 0, digits = low; j < half; j++, digits /= base)
                cost += costs[j * base + digits % base][i];
            lows[low][i] = qd_bits_float((qd_float_bits(cost) & ~(uint32_t)TAG) | (uint32_t)low);
        }
    QD_EACH_LANE (i) {
        best[i] = INFINITY;
        points[i] = 0;
    }
    for (int at = 0; at < lattice.count;) {
        int high = lattice.points[at] / halves, first = high * halves;
        qd_lanes least;
        QD_EACH_LANE (i)
            least[i] = INFINITY;
        for (; at < lattice.count && lattice.points[at] < first + halves; at++)
            QD_EACH_LANE (i)
                least[i] = QD_MIN(least[i], lows[lattice.points[at] - first][i]);
        QD_EACH_LANE (i) {
            float cost = least[i], point = (float)(first + (int)(qd_float_bits(cost) & TAG));
            QD_UNROLLED
            for (int j = half, digits = high; j < width; j++, digits /= base)
                cost += costs[j * base + digits % base][i];
            points[i] = cost < best[i] ? point : points[i];
            best[i] = QD_MIN(cost, best[i]);
        }
    }
    for (int j = 0; j < width; j++)
        QD_EACH_LANE (i) {
            int32_t digits = (int32_t)points[i], rest = digits / base;
            sizes[j][i] = qd_lattice_level(levels, digits - rest * base);
            points[i] = (float)rest;
        }
}

/* Where a run has an odd number of negative signs, turns the one that costs least. Its magnitude
 * is then negative, which draws it to the lowest level. */
QD_INLINE void qd_make_signs_even(qd_lanes *signs, qd_lanes *sizes, const float *weights) {
    qd_lanes product, least, place;
    QD_EACH_LANE (i) {
        product[i] = 1;
        least[i] = INFINITY;
        place[i] = 0;
    }
    for (int j = 0; j < QD_LATTICE_RUN; j++)
        QD_EACH_LANE (i) {
            float cost = weights[j] * sizes[j][i] * (sizes[j][i] + 2);
            product[i] *= signs[j][i];
            place[i] = cost < least[i] ? (float)j : place[i];
            least[i] = QD_MIN(cost, least[i]);
        }
    for (int j = 0; j < QD_LATTICE_RUN; j++)
        QD_EACH_LANE (i) {
            float turn = place[i] == (float)j ? product[i] : 1;
            signs[j][i] *= turn;
            sizes[j][i] *= turn;
        }
}

/* Replaces a run's values, in units of the scale, by codes. */
QD_DEVICE_INLINE void qd_round_run(qd_lanes *codes, const float *weights, qd_levels levels) {
    qd_lanes signs[QD_LATTICE_RUN];
    for (int j = 0; j < QD_LATTICE_RUN; j++)
        QD_EACH_LANE (i) {
            signs[j][i] = codes[j][i] < 0 ? -1 : 1;
            codes[j][i] = fabsf(codes[j][i]);
        }
    if (qd_lattice_of(levels).even_signs)
        qd_make_signs_even(signs, codes, weights);
    if (levels >= QD_IQ2_S)
        qd_nearest_point(codes, weights, levels, 3, 8);
    for (int first = 0; levels < QD_IQ2_S && first < QD_LATTICE_RUN; first += 4)
        qd_nearest_point(codes + first, weights + first, levels, 8, 4);
    for (int j = 0; j < QD_LATTICE_RUN; j++)
        QD_EACH_LANE (i)
            codes[j][i] *= signs[j][i];
}

/* Fills the codes and the loss, one run at a time. A run aims at the values that would best make up
 * for the runs after it, and is rounded under the diagonal of its own part of the metric. */
QD_DEVICE_INLINE void qd_try_lattice(qd_group_trial *t, qd_grid grid, const qd_group_metric *metric,
                                     qd_lanes *targets) {
    qd_lanes gaps[QD_BLOCK], x;
    QD_EACH_LANE (i)
        t->loss[i] = 0;
    for (int end = grid.group, start = end - QD_LATTICE_RUN; end;
         end = start, start -= QD_LATTICE_RUN) {
        float weights[QD_LATTICE_RUN];
        for (int j = end - 1; j >= start; j--) {
            weights[j - start] = metric->importance[j];
            for (int k = start; metric->shares && k < j; k++)
                weights[j - start] +=
                    metric->importance[k] * metric->shares[k][j] * metric->shares[k][j];
            qd_feed_back(x, targets[j], metric, j, gaps, grid.group);
            QD_EACH_LANE (i) {
                gaps[j][i] = targets[j][i] - x[i];
                t->codes[j][i] = x[i] / t->scale[i];
            }
        }
        qd_round_run(t->codes + start, weights, grid.levels);
        for (int j = end - 1; j >= start; j--) {
            QD_EACH_LANE (i)
                gaps[j][i] = targets[j][i] - t->scale[i] * t->codes[j][i];
            qd_feed_back(x, gaps[j], metric, j, gaps, grid.group);
            QD_EACH_LANE (i)
                t->loss[i] += metric->importance[j] * x[i] * x[i];
        }
    }
}

/* Turns `pulls`, each place's sum over finished k of (w_k - q_k) U_jk, into the values that would
 * leave the group no loss. */
QD_INLINE void qd_group_targets(qd_lanes *pulls, qd_lanes *weights, const qd_group_metric *metric,
                                int size) {
    qd_lanes gaps[QD_BLOCK];
    for (int j = size - 1; j >= 0; j--) {
        float inverse = 1 / sqrtf(metric->importance[j]);
        QD_EACH_LANE (i)
            pulls[j][i] = weights[j][i] + pulls[j][i] * inverse;
        qd_feed_back(pulls[j], pulls[j], metric, j, gaps, size);
        QD_EACH_LANE (i)
            gaps[j][i] = weights[j][i] - pulls[j][i];
    }
}

/* `best` comes with the super-block's units as its scale and zero, if the grid has such. */
QD_DEVICE_INLINE void qd_round_group(qd_group_trial *best, qd_grid grid,
                                     const qd_group_metric *metric, qd_lanes *targets,
                                     bool searches) {
    qd_group_reach reach;
    QD_EACH_LANE (i) {
        reach.scale_unit[i] = best->scale[i];
        reach.offset_unit[i] = best->zero[i];
        reach.low[i] = reach.squares[i] = 0;
        reach.high[i] = -INFINITY;
    }
    for (int j = 0; j < grid.group; j++)
        QD_EACH_LANE (i) {
            reach.low[i] = QD_MIN(reach.low[i], targets[j][i]);
            reach.high[i] = QD_MAX(reach.high[i], targets[j][i]);
            reach.squares[i] += targets[j][i] * targets[j][i];
        }
    for (int index = -1; index < (searches ? qd_group_trials(grid) : 0); index++) {
        qd_group_trial other, *t = index < 0 ? best : &other;
        qd_propose(t, grid, &reach, index);
        if (qd_grid_is_lattice(grid))
            qd_try_lattice(t, grid, metric, targets);
        else
            qd_try_levels(t, grid, metric, targets);
        if (t == best)
            continue;
        for (int j = 0; j < grid.group; j++)
            QD_EACH_LANE (i)
                best->codes[j][i] =
                    other.loss[i] < best->loss[i] ? other.codes[j][i] : best->codes[j][i];
        QD_EACH_LANE (i) {
            bool better = other.loss[i] < best->loss[i];
            best->scale[i] = better ? other.scale[i] : best->scale[i];
            best->zero[i] = better ? other.zero[i] : best->zero[i];
            best->loss[i] = better ? other.loss[i] : best->loss[i];
        }
    }
}

/* The stored bits of a trial's code: the inverse of qd_bits_code. */
QD_INLINE int32_t qd_block_code_bits(qd_levels levels, float code) {
    if (levels >= QD_IQ3_S)
        return (int32_t)(fabsf(code) / 2) | (code < 0 ? qd_lattice_sign(levels) : 0);
    int32_t place = 0;
    QD_UNROLLED
    for (int32_t i = 0; i < 15; i++)
        place += code > qd_iq4_level(i);
    return levels ? place : (int32_t)code;
}
