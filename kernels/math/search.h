/* The clip search: which scales and zero points to try for a group. A back end measures each one's
 * error:
 *
 *   qd_search s = qd_search_start(grid, range);
 *   while (qd_search_next(&s)) qd_search_report(&s, the error of s.trial);
 *
 * The first round shrinks the whole range in coarse steps. The later ones try finer steps around
 * the best so far: for both ends of a symmetric grid, or else for each end in turn. */
#pragma once

#include "kernels/math/grid.h"

enum { QD_SEARCH_ROUND = 8 };

typedef struct {
    qd_grid grid;
    qd_range range;
    qd_range shrink, best_shrink, centre;
    qd_qparams trial, best;
    float best_error;
    int32_t tried;
} qd_search;

QD_INLINE qd_search qd_search_start(qd_grid grid, qd_range range) {
    qd_range whole = {1, 1};
    qd_qparams qparams = qd_qparams_fit(grid, range);
    qd_search search = {grid, range, whole, whole, whole, qparams, qparams, INFINITY, 0};
    return search;
}

QD_INLINE bool qd_search_next(qd_search *s) {
    int32_t round = s->tried / QD_SEARCH_ROUND, index = s->tried % QD_SEARCH_ROUND;
    if (round == (s->grid.symmetric ? 2 : 3))
        return false;
    /* Fewer levels, and longer groups, make deeper clips pay. */
    float step = s->grid.levels == QD_E2M1 || s->grid.bits <= 2 ? 0.1F
                 : s->grid.bits == 3                            ? 0.07F
                                                                : 0.2F / (float)s->grid.bits;
    float offset = round ? ((float)index - 3.5F) * step / 4 : -(float)index * step;
    if (!index)
        s->centre = s->best_shrink;
    s->shrink = s->centre;
    if (s->grid.symmetric || round != 2)
        s->shrink.low += offset;
    if (s->grid.symmetric || round != 1)
        s->shrink.high += offset;
    qd_range clipped = {s->range.low * s->shrink.low, s->range.high * s->shrink.high};
    s->trial = qd_qparams_fit(s->grid, clipped);
    s->tried++;
    return true;
}

QD_INLINE void qd_search_report(qd_search *s, float error) {
    if (error < s->best_error) {
        s->best_error = error;
        s->best_shrink = s->shrink;
        s->best = s->trial;
    }
}

/* The scales that blocks.h tries for a group. Twice as many would take about 1% off the loss. */
enum { QD_LATTICE_TRIALS = 4, QD_IQ4_TRIALS = 20, QD_SIGNED_TRIALS = 14, QD_END_TRIALS = 5 };

/* Beside the fixed rule's. */
QD_INLINE int qd_group_trials(qd_grid grid) {
    return qd_grid_is_lattice(grid) ? QD_LATTICE_TRIALS
           : grid.levels            ? QD_IQ4_TRIALS
           : grid.symmetric         ? QD_SIGNED_TRIALS
                                    : QD_END_TRIALS * QD_END_TRIALS;
}
