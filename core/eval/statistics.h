/* Summaries of measured values. */
#pragma once

#include <stddef.h>

/* NaN where there are too few values. */
double qd_mean(const double *values, size_t count);
double qd_standard_deviation(const double *values, size_t count);
/* Spearman's rank correlation, with ties sharing their mean rank. */
double qd_spearman(const double *first, const double *second, size_t count);
