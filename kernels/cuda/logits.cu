/* Reading distributions off rows of logits, a block to a row. */
#include "kernels/cuda/team.cuh"
#include "kernels/math/random.h"

namespace gpu {
namespace {

/* Shares a row's tokens out among the block: f(token, logit). */
template <class F> QD_DEVICE void each_token(const qd_mat &logits, int64_t row, F f) {
    whole_block().each_quad(0, (int)logits.cols, [&](int col, int left) {
        Quad x = load(row_of<float>(logits, row) + col, left);
        for_quad([&](int e) {
            if (e < left)
                f(col + e, x.v[e]);
        });
    });
}

/* The token with the best score(token, logit); token 0 where no score is above -infinity. */
template <class Score> QD_DEVICE Best best_token(const qd_mat &logits, int64_t row, Score score) {
    Best best = {-INFINITY, 0};
    each_token(logits, row, [&](int token, float x) {
        best = Better()(best, {score(token, x), token});
    });
    return whole_block().reduce(best, Better());
}

/* A token's weight is e^(its logit less the best). */
struct Softmax {
    Best best;
    float rest;   /* the sum of all weights but the best token's 1, which would swamp it */
    float second; /* the largest of those */
    float moment; /* the sum of weight * log weight */

    QD_DEVICE Softmax(const qd_mat &logits, int64_t row)
        : best(best_token(logits, row, [](int, float x) { return x; })), rest(0), second(0),
          moment(0) {
        each_token(logits, row, [&](int token, float x) {
            float w = token == best.index ? 0 : weight(x);
            rest += w;
            second = fmaxf(second, w);
            moment += w * shifted(x);
        });
        Team team = whole_block();
        rest = team.sum(rest);
        second = team.reduce(second, Larger());
        moment = team.sum(moment);
    }

    QD_DEVICE float weight(float x) const {
        return qd_exp(x - best.value);
    }

    /* Floored, so that 0 times it is 0. */
    QD_DEVICE float shifted(float x) const {
        return qd_clamp(x - best.value, -1e30F, 0);
    }
};

__global__ void __launch_bounds__(THREADS) softmax_kernel(qd_mat out, qd_mat logits) {
    int64_t row = blockIdx.x;
    Softmax s(logits, row);
    each_token(logits, row, [&](int token, float x) {
        row_of<uint16_t>(out, row)[token] = qd_bf16_narrow(s.weight(x) / (1 + s.rest));
    });
}

} // namespace

void softmax(qd_mat out, qd_mat logits) {
    launch(softmax_kernel, {logits.rows}, THREADS, 0, out, logits);
}

void filter(qd_mat logits, float temperature, float top_p, int32_t top_k) {
    each_cell(logits.rows, logits.cols, [=] __device__(int64_t row, int64_t token) {
        row_of<float>(logits, row)[token] /= temperature;
    });
    if (top_p >= 1 && !top_k)
        return;
    each_team(logits.rows, THREADS, [=] __device__(Team team, int64_t row, bool) {
        Softmax softmax(logits, row);
        uint32_t rank = 0; /* of the highest floor that keeps enough, found bit by bit */
        for (uint32_t bit = 1U << 31; bit; bit >>= 1) {
            float floor = qd_ranked_float(rank | bit), mass = 0;
            int32_t kept = 0;
            each_token(logits, row, [&](int, float x) {
                mass += x >= floor ? softmax.weight(x) : 0;
                kept += x >= floor;
            });
            mass = team.sum(mass);
            kept = team.sum(kept);
            if ((top_p < 1 && mass > top_p * (1 + softmax.rest)) || (top_k && kept >= top_k))
                rank |= bit;
        }
        each_token(logits, row, [&](int token, float x) {
            if (x < qd_ranked_float(rank))
                row_of<float>(logits, row)[token] = -INFINITY;
        });
    });
}

void choose(qd_choice *choices, qd_mat logits, const qd_draw *draws, float temperature) {
    each_team(logits.rows, THREADS, [=] __device__(Team team, int64_t row, bool) {
        Softmax softmax(logits, row);
        qd_draw draw = draws[row];
        auto noisy = [&](int token, float x) {
            return x + temperature * qd_gumbel(qd_key(draw.key, (uint64_t)token));
        };
        int32_t token = (temperature > 0 ? best_token(logits, row, noisy) : softmax.best).index;
        const float *x = row_of<float>(logits, row);
        float log_sum = log1pf(softmax.rest), sum = 1 + softmax.rest;
        if (team.rank == 0)
            choices[row] = {.token = token,
                            .log_prob = softmax.shifted(x[token]) - log_sum,
                            .margin = (1 - softmax.second) / sum,
                            .entropy = log_sum - softmax.moment / sum,
                            .target_log_prob = x[draw.target] - softmax.best.value - log_sum};
    });
}

void compare(qd_mat out, qd_mat p_logits, qd_mat q_logits) {
    each_team(out.rows, THREADS, [=] __device__(Team team, int64_t row, bool) {
        Softmax p(p_logits, row), q(q_logits, row);
        float p_share = 1 / (1 + p.rest), q_share = 1 / (1 + q.rest);
        float log_ratio = log1pf(q.rest) - log1pf(p.rest), divergence = 0, distance = 0;
        each_token(p_logits, row, [&](int token, float x) {
            float y = row_of<float>(q_logits, row)[token], probability = p.weight(x) * p_share;
            /* Never fused, so that equal rows are exactly 0 apart. */
            float gap = __fsub_rn(probability, q.weight(y) * q_share);
            divergence += probability * (p.shifted(x) - q.shifted(y) + log_ratio);
            distance += gap * gap;
        });
        divergence = team.sum(divergence);
        distance = team.sum(distance);
        if (team.rank == 0)
            store(row_of<float>(out, row), 2, {{divergence, distance}});
    });
}

} // namespace gpu
