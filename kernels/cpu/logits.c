/* Reading distributions off rows of logits. */
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/vector.h"
#include "kernels/math/random.h"

typedef struct {
    int64_t best;
    float *shifted; /* logit - the best logit, floored so that 0 times it is 0 */
    float *weights; /* e^shifted */
    float rest;     /* the sum of all weights but the best token's 1, which would swamp it */
    float second;   /* the largest of those */
} softmax;

/* `space` holds 2 * count floats. */
static softmax softmax_of(const float *logits, int64_t count, float *restrict space) {
    float most = qd_largest(logits, count, -INFINITY);
    softmax s = {qd_find(logits, count, most), space, space + count};
    for (int64_t t = 0; t < count; t++) {
        float shifted = logits[t] - most;
        s.shifted[t] = shifted < -1e30F ? -1e30F : shifted;
        s.weights[t] = qd_exp(shifted);
    }
    s.weights[s.best] = 0;
    s.rest = qd_sum(s.weights, count);
    s.second = qd_largest(s.weights, count, 0);
    s.weights[s.best] = 1;
    return s;
}

void qd_cpu_softmax(qd_mat out, qd_mat logits) {
    QD_PARALLEL_ROWS(logits)
    for (int64_t i = 0; i < logits.rows; i++) {
        softmax s = softmax_of(qd_row(logits, i), logits.cols, qd_cpu_scratch(2 * logits.cols));
        float *row = qd_row(out, i), share = 1 / (1 + s.rest);
        for (int64_t t = 0; t < logits.cols; t++) /* subnormal products would be slow */
            row[t] = s.weights[t] < 1e-20F ? 0 : s.weights[t] * share;
    }
}

/* Whether the tokens from `floor` up already reach either limit. */
static bool enough(const float *logits, const softmax *s, int64_t count, float floor, float top_p,
                   int32_t top_k) {
    float mass = 0;
    int32_t kept = 0;
#pragma omp simd reduction(+ : mass, kept)
    for (int64_t t = 0; t < count; t++) {
        float weight = s->weights[t];
        mass += logits[t] >= floor ? weight : 0;
        kept += logits[t] >= floor;
    }
    return (top_p < 1 && mass > top_p * (1 + s->rest)) || (top_k && kept >= top_k);
}

void qd_cpu_filter(qd_mat logits, float temperature, float top_p, int32_t top_k) {
    QD_PARALLEL_ROWS(logits)
    for (int64_t i = 0; i < logits.rows; i++) {
        float *row = qd_row(logits, i);
        for (int64_t t = 0; t < logits.cols; t++)
            row[t] /= temperature;
        if (top_p >= 1 && !top_k)
            continue;
        softmax s = softmax_of(row, logits.cols, qd_cpu_scratch(2 * logits.cols));
        uint32_t rank = 0; /* of the highest floor that keeps enough, found bit by bit */
        for (uint32_t bit = 1U << 31; bit; bit >>= 1)
            if (enough(row, &s, logits.cols, qd_ranked_float(rank | bit), top_p, top_k))
                rank |= bit;
        for (int64_t t = 0; t < logits.cols; t++)
            row[t] = row[t] < qd_ranked_float(rank) ? -INFINITY : row[t];
    }
}

static float noisy_logit(const float *logits, int64_t token, uint64_t key, float temperature) {
    return logits[token] + temperature * qd_gumbel(qd_key(key, (uint64_t)token));
}

/* The logarithms are slow, and few tokens need them. The noise of a uniform draw u is under
 * -log(1 - u), so a token can beat a score only if 1 - u < e^((logit - score) / temperature). */
static int64_t sample(const float *logits, int64_t count, int64_t top, uint64_t key,
                      float temperature) {
    enum { RUN = 128 }; /* tokens that share that bound */
    int64_t token = 0;
    float best = -INFINITY, of_top = noisy_logit(logits, top, key, temperature);
    for (int64_t first = 0; first < count; first += RUN) {
        int64_t end = QD_MIN(first + RUN, count);
        float score = best > of_top ? best : of_top;
        score -= temperature + fabsf(score) * 0x1p-20F; /* far more than rounding can make up */
        float most = qd_largest(logits + first, end - first, -INFINITY);
        float least_draw = 1 - qd_exp((most - score) / temperature);
        for (int64_t t = first; least_draw != 1 && t < end; t++) {
            if (qd_uniform(qd_key(key, (uint64_t)t)) < least_draw)
                continue;
            float noisy = noisy_logit(logits, t, key, temperature);
            if (noisy > best) {
                best = noisy;
                token = t;
            }
        }
    }
    return token;
}

void qd_cpu_choose(qd_choice *choices, qd_mat logits, const qd_draw *draws, float temperature) {
    QD_PARALLEL_ROWS(logits)
    for (int64_t i = 0; i < logits.rows; i++) {
        const float *row = qd_row(logits, i);
        softmax s = softmax_of(row, logits.cols, qd_cpu_scratch(2 * logits.cols));
        int64_t token =
            temperature > 0 ? sample(row, logits.cols, s.best, draws[i].key, temperature) : s.best;
        float log_sum = log1pf(s.rest);
        choices[i] = (qd_choice){
            .token = (int32_t)token,
            .log_prob = s.shifted[token] - log_sum,
            .margin = (1 - s.second) / (1 + s.rest),
            .entropy = log_sum - qd_dot(s.weights, s.shifted, logits.cols) / (1 + s.rest),
            .target_log_prob = row[draws[i].target] - row[s.best] - log_sum,
        };
    }
}

void qd_cpu_compare(qd_mat out, qd_mat p_logits, qd_mat q_logits) {
    int64_t count = p_logits.cols;
    QD_PARALLEL_ROWS(p_logits)
    for (int64_t i = 0; i < out.rows; i++) {
        float *space = qd_cpu_scratch(4 * count);
        softmax p = softmax_of(qd_row(p_logits, i), count, space);
        softmax q = softmax_of(qd_row(q_logits, i), count, space + 2 * count);
        float p_share = 1 / (1 + p.rest), q_share = 1 / (1 + q.rest);
        float log_ratio = log1pf(q.rest) - log1pf(p.rest);
        for (int64_t t = 0; t < count; t++) {
            p.weights[t] *= p_share;
            q.weights[t] *= q_share;
            p.shifted[t] = p.shifted[t] - q.shifted[t] + log_ratio;
        }
        for (int64_t t = 0; t < count; t++)
            q.weights[t] -= p.weights[t];
        qd_row(out, i)[0] = qd_dot(p.weights, p.shifted, count);
        qd_row(out, i)[1] = qd_dot(q.weights, q.weights, count);
    }
}
