/* The gradients of quantize, in one kernel that recomputes each row. With T = L^T X and Y = T R:
 *
 *     dR = T^T dY      dT = dY R^T      dL = X dT^T      dX = L dT
 *
 * Each block sums the parameters' gradients over its own rows, and a second kernel adds the blocks'
 * sums in a fixed order. */
#include "kernels/cuda/transform.cuh"

namespace gpu {
namespace {

struct Call {
    qd_mat d_in, d_values, in;
    qd_quantizer quantizer;
    qd_mat d_scales, d_lefts, d_rights; /* a row for each block; the factors are padded */
    qd_mat d_clips;                     /* rows x (groups * 2) */
};

/* Takes the gradient of a scaled row back to the input and the scale. */
struct Unscale {
    const Call &call;
    int64_t row;

    /* Adds to d_scale, and returns the input's gradient. */
    QD_DEVICE Quad through_scale(int col, int left, Quad dx) const {
        const float *scale = call.quantizer.transform.scale;
        if (!scale)
            return dx;
        float *sum = row_of<float>(call.d_scales, blockIdx.x) + col;
        store(sum, left, load(sum, left) + dx * load(call.in, row, col, left));
        return dx * load(scale + col, left);
    }

    QD_DEVICE void put(int col, int left, Quad dx) const {
        dx = through_scale(col, left, dx);
        if (call.d_in.data)
            store(call.d_in, row, col, left, dx);
    }

    QD_DEVICE void add(int col, float more) const {
        Quad dx = through_scale(col, 1, {{more}});
        if (call.d_in.data)
            store(call.d_in, row, col, 1, load(call.d_in, row, col, 1) + dx);
    }
};

/* A group's summed gradients, and the first columns that hold its extremes. */
struct Tally {
    float scale, off_grid, low, high;
    int lowest, highest;
};

QD_DEVICE Tally operator+(Tally a, Tally b) {
    return {a.scale + b.scale, a.off_grid + b.off_grid,    a.low + b.low,
            a.high + b.high,   QD_MIN(a.lowest, b.lowest), QD_MIN(a.highest, b.highest)};
}

/* Hands the gradient of `values` to `sink`, which may overwrite them. */
template <class Row, class Sink>
QD_DEVICE void round_row_backward(const Sink &sink, const Row &values, const Call &call,
                                  int64_t row) {
    int cols = (int)call.in.cols;
    if (!call.quantizer.grid.bits) {
        whole_block().each_quad(0, cols, [&](int col, int left) {
            sink.put(col, left, load(call.d_values, row, col, left));
        });
        return;
    }
    each_group(values, cols, call.quantizer, row, [&](const Group &group) {
        Tally tally = {0, 0, 0, 0, group.end, group.end};
        /* Past the group's end both x and dy read as 0, which adds nothing. */
        group.team.each_quad(group.first, group.end, [&](int col, int left) {
            Quad x = values.get(col, left), dy = load(call.d_values, row, col, left), dx;
            for_quad([&](int e) {
                qd_group_grad grad = qd_group_backward(group.fit, x.v[e], dy.v[e]);
                dx.v[e] = grad.x;
                tally = tally + Tally{grad.scale,
                                      grad.off_grid,
                                      grad.low,
                                      grad.high,
                                      x.v[e] == group.fit.range.low ? col + e : group.end,
                                      x.v[e] == group.fit.range.high ? col + e : group.end};
            });
            sink.put(col, left, dx);
        });
        tally = group.team.sum(tally);
        qd_range extremes, clips;
        qd_group_fit_backward(call.quantizer.grid, group.fit,
                              {0, tally.scale, tally.off_grid, tally.low, tally.high}, &extremes,
                              &clips);
        /* Each by the thread that wrote that column. The barrier keeps the compiler from moving
         * these reads above those writes, which have another type. */
        __syncwarp();
        if (tally.lowest < group.end && group.team.has_column(group.first, tally.lowest))
            sink.add(tally.lowest, extremes.low);
        if (tally.highest < group.end && group.team.has_column(group.first, tally.highest))
            sink.add(tally.highest, extremes.high);
        __syncwarp();
        if (group.leads() && call.d_clips.data)
            store(row_of<float>(call.d_clips, row) + 2 * group.index, 2, {{clips.low, clips.high}});
    });
}

/* An n x n gradient, summed over rows. Each warp keeps its first KEPT blocks in registers, which
 * covers factors up to 96 x 128, and sums any others in `memory`. */
template <int KEPT> struct FactorSum {
    float *memory;
    int n;
    Sums kept[KEPT] = {};

    /* The place of the warp's block number `turn`; there is none where row >= n. */
    QD_DEVICE void locate(int turn, int &row, int &col) const {
        int block = warp() + turn * ((int)blockDim.x / WARP);
        row = block / (n / SIDE) * SIDE;
        col = block % (n / SIDE) * SIDE;
    }

    QD_DEVICE void add_to_memory(const Sums &sums, int row, int col) const {
        repeat<PAIRS>([&](int p) {
            auto *at =
                reinterpret_cast<float2 *>(memory + (row + pair_row(p)) * n + col + pair_col(p));
            float2 old = *at;
            *at = {old.x + sums.v[2 * p], old.y + sums.v[2 * p + 1]};
        });
    }

    /* += x y^T, where both are stored in the same way */
    template <Storage STORAGE, bool SHARED> QD_DEVICE void add(Tile x, Tile y, int depth) {
        int row, col;
        auto add_block = [&](Sums &sums) {
            Kronecker<SHARED>::template add_block<STORAGE, STORAGE>(sums, x, y, row, col, depth);
        };
        repeat<KEPT>([&](int turn) {
            if (locate(turn, row, col); row < n)
                add_block(kept[turn]);
        });
        for (int turn = KEPT; locate(turn, row, col), row < n; turn++) {
            Sums sums = {};
            add_block(sums);
            add_to_memory(sums, row, col);
        }
    }

    QD_DEVICE void finish() const {
        repeat<KEPT>([&](int turn) {
            int row, col;
            if (locate(turn, row, col); row < n)
                add_to_memory(kept[turn], row, col);
        });
    }
};

__global__ void __launch_bounds__(THREADS) plain_kernel(Call call, Tiling) {
    for (int64_t row = blockIdx.x; row < call.in.rows; row += gridDim.x)
        round_row_backward(Unscale{call, row},
                           ScaledRow{call.in, call.quantizer.transform.scale, row}, call, row);
}

template <bool SHARED>
__global__ void __launch_bounds__(MOST_TILE_THREADS) kronecker_kernel(Call call, Tiling tiling) {
    Kronecker<SHARED> factors(call.quantizer.transform, tiling);
    int height = tiling.height, width = tiling.width;
    Tile x = factors.copy(0), t = factors.copy(1), y = factors.copy(2);
    TiledRow y_row = factors.as_row(y, factors.c);
    FactorSum<3> d_left = {row_of<float>(call.d_lefts, blockIdx.x), height};
    FactorSum<4> d_right = {row_of<float>(call.d_rights, blockIdx.x), width};
    for (int64_t row = blockIdx.x; row < call.in.rows; row += gridDim.x) {
        prefetch_row(call.d_values, row);
        factors.apply(y, t, x, {call.in, call.quantizer.transform.scale, row});
        round_row_backward(y_row, y_row, call, row); /* y becomes dY */
        __syncthreads();
        d_right.template add<TRANSPOSED, SHARED>(t, y, height);
        __syncthreads();
        factors.template product<STRAIGHT, STRAIGHT>(t, y, factors.right, width); /* t becomes dT */
        d_left.template add<STRAIGHT, SHARED>(x, t, width);
        factors.template product<STRAIGHT, TRANSPOSED>(y, factors.left, t, height); /* and y, dX */
        whole_block().each_quad(0, (int)call.in.cols, [&](int col, int left) {
            Unscale{call, row}.put(col, left, y_row.get(col, left));
        });
    }
    d_left.finish();
    d_right.finish();
}

/* total[i][j] += the sum over p of parts[p][i * pitch + j], where total is dense. */
void add_parts(qd_mat total, qd_mat parts, int64_t pitch) {
    int64_t quads = qd_ceil_div(total.cols, QUAD);
    auto run = [=] __device__(Team team, int64_t task, bool live) {
        int64_t row = task / quads, col = task % quads * QUAD;
        int left = (int)(total.cols - col);
        Quad sum = {};
        for (int64_t p = team.rank; live && p < parts.rows; p += team.size)
            sum = sum + load(row_of<float>(parts, p) + row * pitch + col, left);
        sum = team.sum(sum);
        if (live && team.rank == 0)
            store(total, row, col, left, load(total, row, col, left) + sum);
    };
    each_team(total.rows * quads, parts.rows > 1024 ? THREADS : power_of_two(parts.rows, 16), run);
}

void add_clips(float *d_clips, qd_mat of_groups, bool per_row) {
    int64_t groups = of_groups.cols / 2, outputs = per_row ? of_groups.rows : 1;
    add_parts(qd_mat_of(d_clips, QD_F32, outputs, 2),
              qd_mat_of(of_groups.data, QD_F32, per_row ? groups : of_groups.rows * groups, 2),
              of_groups.cols);
}

} // namespace

void quantize_backward(qd_mat d_in, qd_transform d_transform, float *d_clips, qd_mat d_values,
                       qd_mat in, qd_quantizer quantizer) {
    if (!in.rows)
        return;
    qd_transform transform = quantizer.transform;
    Tiling tiling(transform, in, 3);
    int64_t scales = transform.scale ? round_up(in.cols, QUAD) : 0;
    int64_t lefts = (int64_t)tiling.height * tiling.height;
    int64_t rights = (int64_t)tiling.width * tiling.width, size = scales + lefts + rights;
    qd_mat sums = qd_mat_of(workspace<float>(1, tiling.blocks * size), QD_F32, tiling.blocks, size);
    zero(sums);
    Call call = {d_in,
                 d_values,
                 in,
                 quantizer,
                 qd_mat_cols(sums, 0, scales),
                 qd_mat_cols(sums, scales, lefts),
                 qd_mat_cols(sums, scales + lefts, rights)};
    if (quantizer.clips && quantizer.grid.bits) {
        int64_t cols = in.cols / qd_grid_group(quantizer.grid, in.cols) * 2;
        call.d_clips = qd_mat_of(workspace<float>(2, in.rows * cols), QD_F32, in.rows, cols);
    }
    tiling.run(plain_kernel, kronecker_kernel<true>, kronecker_kernel<false>, call);

    if (transform.scale)
        add_parts(qd_mat_of(d_transform.scale, QD_F32, 1, in.cols), call.d_scales, 0);
    if (transform.left) {
        add_parts(qd_mat_of(d_transform.left, QD_F32, transform.a, transform.a), call.d_lefts,
                  tiling.height);
        add_parts(qd_mat_of(d_transform.right, QD_F32, transform.c, transform.c), call.d_rights,
                  tiling.width);
    }
    if (call.d_clips.data)
        add_clips(d_clips, call.d_clips, quantizer.per_row);
}

} // namespace gpu
