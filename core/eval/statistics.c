#include "core/eval/statistics.h"

#include <math.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "kernels/math/random.h"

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

static int rising(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* The share of resampled means that lies beyond each end. With few values they spread too little,
 * so the ends move out as far as those of Student's t do. */
static double tail_of(size_t count) {
    enum { FEW = 20 };
    double freedom = (double)count - 1, t = 1.96 + 2.37 / freedom + 2.82 / (freedom * freedom);
    return count < FEW ? erfc(t * sqrt((double)count / freedom / 2)) / 2 : 0.025;
}

qd_bounds qd_interval(const double *values, size_t count) {
    enum { RESAMPLES = 2000 };
    if (count < 2 || !isfinite(qd_mean(values, count)))
        return (qd_bounds){NAN, NAN};
    double means[RESAMPLES] = {0};
    for (uint64_t r = 0; r < RESAMPLES; r++) {
        for (size_t i = 0; i < count; i++)
            means[r] += values[qd_key(qd_key(0, r), i) % count];
        means[r] /= (double)count;
    }
    qsort(means, RESAMPLES, sizeof *means, rising);
    long tail = lround(RESAMPLES * tail_of(count));
    return (qd_bounds){means[tail], means[RESAMPLES - 1 - tail]};
}

json_t *qd_interval_json(const double *values, size_t count) {
    qd_bounds bounds = qd_interval(values, count);
    return qd_json_numbers((double[]){bounds.low, bounds.high}, 2);
}
