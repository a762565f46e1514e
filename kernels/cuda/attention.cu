/* Attention's forward pass, with a running softmax in base 2. */
#include "kernels/cuda/attention.cuh"

namespace gpu {
namespace {

template <int D> constexpr int STEP = D <= 128 ? 64 : 16;

template <int D>
__global__ void __launch_bounds__(ATTENTION_THREADS)
    attend_kernel(qd_mat out, qd_mat log_sums, qd_attention call, int tiles) {
    Place place(call, tiles);
    if (place.first >= place.span.queries)
        return;
    int head = (int)blockIdx.y, kv_head = head / place.sharing;
    Tile q = shared_tile<D>(0);
    fetch<D, KEPT_ROWS>(q, place.queries(call.q, head), place.first);

    Strip<D> mixed;
    /* For the lane's two rows. `most` is finite, so that masked scores less it are not NaN. */
    float most[2] = {-1e30F, -1e30F}, total[2] = {};
    auto visit = [&](int at, Tile k, Tile v) {
        Strip<STEP<D>> scores;
        scores.template add_scores<D>(q, k);
        float highest[2] = {most[0], most[1]}, fade[2];
        scores.each([&](float &score, int pair, int col) {
            score =
                place.sees(place.row(pair), at + col) ? score * (call.scale * LOG2_E) : -INFINITY;
            highest[pair % 2] = fmaxf(highest[pair % 2], score);
        });
        repeat<2>([&](int r) {
            highest[r] = reduce_lanes(highest[r], ROW_LANES, Larger());
            fade[r] = exp2f(most[r] - highest[r]);
            most[r] = highest[r];
            total[r] *= fade[r];
        });
        scores.each([&](float &score, int pair, int) {
            score = exp2f(score - most[pair % 2]);
            total[pair % 2] += score;
        });
        mixed.each([&](float &value, int pair, int) { value *= fade[pair % 2]; });
        mixed.add_mix(scores, v, 0);
    };
    stream_rows<D, 1, STEP<D>>(place.keys(call.k, kv_head), place.keys(call.v, kv_head),
                               place.first_key(place.first),
                               place.end_key(place.first + KEPT_ROWS - 1), visit);

    float share[2];
    repeat<2>([&](int r) {
        total[r] = reduce_lanes(total[r], ROW_LANES, Add());
        share[r] = 1 / total[r];
        if (log_sums.data && lane() % ROW_LANES == 0 && place.row(r) < place.span.queries)
            row_of<float>(log_sums, place.span.first_query + place.row(r))[head] =
                most[r] / LOG2_E + logf(total[r]);
    });
    mixed.each([&](float &value, int pair, int) { value *= share[pair % 2]; });
    mixed.write(place.queries(out, head), place, 0);
}

} // namespace

void attend(qd_mat out, qd_mat log_sums, qd_attention call) {
    if (call.head_dim > WIDEST_TILE) {
        attend_wide(out, log_sums, call);
        return;
    }
    int tiles = (int)qd_ceil_div(call.most_queries, KEPT_ROWS);
    Grid grid = {(int64_t)tiles * call.span_count, call.q.cols / call.head_dim};
    with_padded_dim(call.head_dim, [&](auto dim) {
        constexpr int D = decltype(dim)::value;
        launch(attend_kernel<D>, grid, ATTENTION_THREADS, attention_bytes(D, 1, STEP<D>), out,
               log_sums, call, tiles);
    });
}

} // namespace gpu
