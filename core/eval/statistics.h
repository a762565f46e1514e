/* Summaries of measured values. */
#pragma once

#include <jansson.h>

/* NaN where there are too few values. */
double qd_mean(const double *values, size_t count);
double qd_standard_deviation(const double *values, size_t count);
/* Spearman's rank correlation, with ties sharing their mean rank. */
double qd_spearman(const double *first, const double *second, size_t count);

typedef struct {
    double low, high;
} qd_bounds;

/* The mean's 95% percentile bootstrap interval, widened for under 20 values. NaN for fewer than
 * two. */
qd_bounds qd_interval(const double *values, size_t count);
json_t *qd_interval_json(const double *values, size_t count);
