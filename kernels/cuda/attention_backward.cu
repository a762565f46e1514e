/* Attention's backward pass. With P the softmax, dP = d_out V^T and each row's delta = d_out . out,
 * the scores' gradient is dS = P (dP - delta) scale.
 *
 * One kernel keeps queries and sums dS K; another keeps keys and sums dS^T Q and P^T d_out. Each
 * recomputes P, so every output has one writer and needs no atomics. */
#include "kernels/cuda/attention.cuh"

namespace gpu {
namespace {

template <int D> constexpr int STEP = D <= 128 ? 32 : 16;
/* The columns of d_k and d_v that a block sums. More would not fit in registers. */
template <int D> constexpr int WIDTH = D <= 128 ? D : 128;

void summarize(Summary *summaries, qd_mat d_out, qd_mat out, qd_mat log_sums, int dim) {
    auto run = [=] __device__(Team team, int64_t task, bool live) {
        int64_t row = task / log_sums.cols, head = task % log_sums.cols;
        float delta = 0;
        team.each_quad(0, live ? dim : 0, [&](int col, int left) {
            delta += dot(load(row_of<uint16_t>(d_out, row) + head * dim + col, left),
                         load(row_of<uint16_t>(out, row) + head * dim + col, left));
        });
        delta = team.sum(delta);
        if (live && team.rank == 0)
            summaries[head * out.rows + row] = {row_of<float>(log_sums, row)[head] * LOG2_E, delta};
    };
    each_team(out.rows * log_sums.cols, team_size(dim, THREADS), run);
}

/* Turns scores into P, and dP into dS. The rows of both are keys if KEYS_KEPT, else queries. */
template <bool KEYS_KEPT, int COLS>
QD_DEVICE void differentiate(Strip<COLS> &scores, Strip<COLS> &d_scores, const Place &place,
                             const Summary *summaries, int head, int at) {
    summaries += head * place.call.q.rows + place.span.first_query;
    repeat<COLS / SIDE>([&](int b) {
        repeat<2 * PAIRS>([&](int e) {
            int kept = place.row(e / 2), streamed = at + b * SIDE + pair_col(e / 2) + e % 2;
            int query = KEYS_KEPT ? streamed : kept, key = KEYS_KEPT ? kept : streamed;
            Summary summary = summaries[QD_MIN(query, place.span.queries - 1)];
            float &p = scores.blocks[b].v[e], &dp = d_scores.blocks[b].v[e];
            p = exp2f(query < place.span.queries && place.sees(query, key)
                          ? p * (place.call.scale * LOG2_E) - summary.log2_sum
                          : -INFINITY);
            dp = p * (dp - summary.delta) * place.call.scale;
        });
    });
}

template <int D>
__global__ void __launch_bounds__(ATTENTION_THREADS)
    queries_kernel(Backward grads, qd_attention call, int tiles) {
    Place place(call, tiles);
    if (place.first >= place.span.queries)
        return;
    int head = (int)blockIdx.y, kv_head = head / place.sharing;
    Tile q = shared_tile<D>(0), d_out = shared_tile<D>(KEPT_ROWS);
    fetch<D, KEPT_ROWS>(q, place.queries(call.q, head), place.first);
    fetch<D, KEPT_ROWS>(d_out, place.queries(grads.d_out, head), place.first);
    Strip<D> d_q;
    auto visit = [&](int at, Tile k, Tile v) {
        Strip<STEP<D>> scores, d_scores;
        scores.template add_scores<D>(q, k);
        d_scores.template add_scores<D>(d_out, v);
        differentiate<false>(scores, d_scores, place, grads.summaries, head, at);
        d_q.add_mix(d_scores, k, 0);
    };
    stream_rows<D, 2, STEP<D>>(place.keys(call.k, kv_head), place.keys(call.v, kv_head),
                               place.first_key(place.first),
                               place.end_key(place.first + KEPT_ROWS - 1), visit);
    d_q.write(place.queries(grads.d_q, head), place, 0);
}

template <int D>
__global__ void __launch_bounds__(ATTENTION_THREADS)
    keys_kernel(Backward grads, qd_attention call, int tiles) {
    Place place(call, tiles);
    if (place.first >= place.span.keys)
        return;
    int kv_head = (int)blockIdx.y, col = (int)blockIdx.z * WIDTH<D>;
    Tile k = shared_tile<D>(0), v = shared_tile<D>(KEPT_ROWS);
    fetch<D, KEPT_ROWS>(k, place.keys(call.k, kv_head), place.first);
    fetch<D, KEPT_ROWS>(v, place.keys(call.v, kv_head), place.first);
    /* The queries that see any of these keys. */
    int first = qd_mask_first_query(call.mask, place.first, place.span.keys);
    int end = place.span.queries;
    if (call.mask.window && call.mask.window < end - place.first - KEPT_ROWS - call.mask.block)
        end = place.first + KEPT_ROWS + call.mask.window + call.mask.block;
    Strip<WIDTH<D>> d_k, d_v;
    for (int head = kv_head * place.sharing; head < (kv_head + 1) * place.sharing; head++) {
        auto visit = [&](int at, Tile q, Tile d_out) {
            Strip<STEP<D>> scores, d_scores;
            scores.template add_scores<D>(k, q);
            d_scores.template add_scores<D>(v, d_out);
            differentiate<true>(scores, d_scores, place, grads.summaries, head, at);
            d_v.add_mix(scores, d_out, col);
            d_k.add_mix(d_scores, q, col);
        };
        stream_rows<D, 2, STEP<D>>(place.queries(call.q, head), place.queries(grads.d_out, head),
                                   first, end, visit);
    }
    d_k.write(place.keys(grads.d_k, kv_head), place, col);
    d_v.write(place.keys(grads.d_v, kv_head), place, col);
}

} // namespace

void attend_backward(qd_mat d_q, qd_mat d_k, qd_mat d_v, qd_mat d_out, qd_mat out, qd_mat log_sums,
                     qd_attention call) {
    int64_t heads = call.q.cols / call.head_dim, kv_heads = call.k.cols / call.head_dim;
    Backward grads = {d_q, d_k, d_v, d_out, workspace<Summary>(0, call.q.rows * heads)};
    summarize(grads.summaries, d_out, out, log_sums, call.head_dim);
    if (call.head_dim > WIDEST_TILE) {
        attend_wide_backward(grads, call);
        return;
    }
    int tiles = (int)qd_ceil_div(call.most_queries, KEPT_ROWS);
    int64_t places = (int64_t)tiles * call.span_count;
    with_padded_dim(call.head_dim, [&](auto dim) {
        constexpr int D = decltype(dim)::value, BYTES = attention_bytes(D, 2, STEP<D>);
        launch(queries_kernel<D>, {places, heads}, ATTENTION_THREADS, BYTES, grads, call, tiles);
        launch(keys_kernel<D>, {places, kv_heads, D / WIDTH<D>}, ATTENTION_THREADS, BYTES, grads,
               call, tiles);
    });
}

} // namespace gpu
