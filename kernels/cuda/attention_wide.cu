/* Attention for heads that are too wide for the tensor cores' kernels, whose tiles would not fit
 * shared memory. A warp keeps one row of one head, and goes through the other side row by row. */
#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/line.cuh"

namespace gpu {
namespace {

using Row = Line<QD_MAX_HEAD_DIM>;

/* One of a span's queries, or of its keys, in one head. `at` may lie past the span's end. */
struct Seat {
    qd_attention call;
    qd_span span;
    int at, head;

    QD_DEVICE Seat(const qd_attention &attention, int64_t task, int heads)
        : call(attention), span(call.spans[task / heads / call.most_queries]),
          at((int)(task / heads % call.most_queries)), head((int)(task % heads)) {}

    QD_DEVICE int sharing() const {
        return (int)call.q.cols / (int)call.k.cols;
    }

    QD_DEVICE uint16_t *query(const qd_mat &m, int row, int of_head) const {
        return row_of<uint16_t>(m, span.first_query + row) + of_head * call.head_dim;
    }

    QD_DEVICE uint16_t *key(const qd_mat &m, int row, int of_head) const {
        return row_of<uint16_t>(m, span.first_key + row) + of_head * call.head_dim;
    }

    QD_DEVICE int first_key(int row) const {
        return qd_mask_first(call.mask, span.keys - span.queries + row, span.keys);
    }

    QD_DEVICE int end_key(int row) const {
        return qd_mask_end(call.mask, span.keys - span.queries + row, span.keys);
    }

    QD_DEVICE Row read(const uint16_t *from) const {
        Row row = {call.head_dim};
        row.blend(0, from, 1);
        return row;
    }
};

int64_t seats(const qd_attention &call, int heads) {
    return (int64_t)call.span_count * call.most_queries * heads;
}

/* A pair's probability, and the gradient of its score. */
struct Slope {
    float p, d_score;

    QD_DEVICE Slope(float score, float d_p, Summary summary, float scale)
        : p(exp2f(score * scale * LOG2_E - summary.log2_sum)),
          d_score(p * (d_p - summary.delta) * scale) {}
};

} // namespace

void attend_wide(qd_mat out, qd_mat log_sums, qd_attention call) {
    int heads = (int)call.q.cols / call.head_dim;
    each_warp(seats(call, heads), [=] __device__(int64_t task) {
        Seat s(call, task, heads);
        if (s.at >= s.span.queries)
            return;
        Row q = s.read(s.query(call.q, s.at, s.head)), mixed = {call.head_dim};
        float most = -1e30F, total = 0;
        for (int key = s.first_key(s.at), end = s.end_key(s.at); key < end; key++) {
            float score = q.dot(s.key(call.k, key, s.head / s.sharing())) * call.scale;
            float highest = fmaxf(most, score);
            float fade = expf(most - highest), weight = expf(score - highest);
            mixed.blend(fade, s.key(call.v, key, s.head / s.sharing()), weight);
            total = total * fade + weight;
            most = highest;
        }
        mixed.write(s.query(out, s.at, s.head), 1 / total);
        if (log_sums.data && lane_of_line() == 0)
            row_of<float>(log_sums, s.span.first_query + s.at)[s.head] = most + logf(total);
    });
}

void attend_wide_backward(Backward grads, qd_attention call) {
    int heads = (int)call.q.cols / call.head_dim, kv_heads = (int)call.k.cols / call.head_dim;
    each_warp(seats(call, heads), [=] __device__(int64_t task) {
        Seat s(call, task, heads);
        if (s.at >= s.span.queries)
            return;
        Row q = s.read(s.query(call.q, s.at, s.head)), d_q = {call.head_dim};
        Row d_out = s.read(s.query(grads.d_out, s.at, s.head));
        Summary summary = grads.summaries[s.head * call.q.rows + s.span.first_query + s.at];
        for (int key = s.first_key(s.at), end = s.end_key(s.at); key < end; key++) {
            const uint16_t *k = s.key(call.k, key, s.head / s.sharing());
            float score = q.dot(k), d_p = d_out.dot(s.key(call.v, key, s.head / s.sharing()));
            d_q.blend(1, k, Slope(score, d_p, summary, call.scale).d_score);
        }
        d_q.write(s.query(grads.d_q, s.at, s.head), 1);
    });
    each_warp(seats(call, kv_heads), [=] __device__(int64_t task) {
        Seat s(call, task, kv_heads);
        if (s.at >= s.span.keys)
            return;
        Row k = s.read(s.key(call.k, s.at, s.head)), d_k = {call.head_dim};
        Row v = s.read(s.key(call.v, s.at, s.head)), d_v = {call.head_dim};
        for (int head = s.head * s.sharing(); head < (s.head + 1) * s.sharing(); head++)
            for (int row = 0; row < s.span.queries; row++) {
                if (s.at < s.first_key(row) || s.at >= s.end_key(row))
                    continue;
                const uint16_t *q = s.query(call.q, row, head);
                const uint16_t *d_out = s.query(grads.d_out, row, head);
                float score = k.dot(q), d_p = v.dot(d_out);
                Slope slope(score, d_p,
                            grads.summaries[head * call.q.rows + s.span.first_query + row],
                            call.scale);
                d_k.blend(1, q, slope.d_score);
                d_v.blend(1, d_out, slope.p);
            }
        d_k.write(s.key(grads.d_k, s.at, s.head), 1);
        d_v.write(s.key(grads.d_v, s.at, s.head), 1);
    });
}

} // namespace gpu
