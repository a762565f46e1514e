#include "core/eval/statistics.h"

#include <math.h>

#include "core/base/memory.h"

double qd_mean(const double *values, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += values[i];
    return sum / (double)count;
}

static double covariance(const double *first, const double *second, size_t count) {
    double first_mean = qd_mean(first, count), second_mean = qd_mean(second, count), sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (first[i] - first_mean) * (second[i] - second_mean);
    return count > 1 ? sum / (double)(count - 1) : NAN;
}

double qd_standard_deviation(const double *values, size_t count) {
    return sqrt(covariance(values, values, count));
}

static double *ranks_of(const double *values, size_t count) {
    double *ranks = QD_NEW(double, count);
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < count; j++)
            ranks[i] += values[j] < values[i] ? 1 : values[j] == values[i] ? 0.5 : 0;
    return ranks;
}

double qd_spearman(const double *first, const double *second, size_t count) {
    QD_AUTOFREE double *a = ranks_of(first, count);
    QD_AUTOFREE double *b = ranks_of(second, count);
    return covariance(a, b, count) / sqrt(covariance(a, a, count) * covariance(b, b, count));
}
