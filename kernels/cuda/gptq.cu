/* GPTQ's rounding, a strip of places at a time, from the last. One kernel rounds the strip in every
 * row of every matrix, and one product then adds its errors' pull to all the places before it. */
#include "kernels/cuda/matmul.cuh"
#include "kernels/cuda/quad.cuh"

constexpr int QD_BLOCK_ROWS = 1;
#include "kernels/math/blocks.h"

namespace gpu {
namespace {

constexpr int STRIP = 128;
constexpr int PITCH = STRIP + 1; /* spreads a column of U over the banks */
/* A row's lanes hold its part of the strip in registers: place slot * ROW_LANES + lane. */
constexpr int ROW_LANES = 8, SLOTS = STRIP / ROW_LANES, BLOCK_ROWS = THREADS / ROW_LANES;

struct Rounding {
    qd_quantized out;
    qd_mat weight;
    qd_grid grid;
    qd_factored factored;
    qd_mat pulls;   /* rows x places: the sum over finished k of (w_k - q_k) U_jk */
    qd_mat errors;  /* rows x STRIP: the last strip's w - q */
    int64_t height; /* of one matrix */
    bool searches;  /* for a grid that has blocks */
};

/* The strip's square of U, with zeros on and below its diagonal and beyond the last place. */
QD_DEVICE void load_square(float *square, const qd_mat &factors, int64_t first_row, int start,
                           int width) {
    for (int at = (int)threadIdx.x; at < STRIP * STRIP; at += THREADS) {
        int i = at / STRIP, j = at % STRIP;
        square[i * PITCH + j] =
            i < j && j < width ? row_of<float>(factors, first_row + i)[start + j] : 0.0F;
    }
    __syncthreads();
}

/* blockIdx.y is the matrix. */
__global__ void __launch_bounds__(THREADS) strip_kernel(Rounding r, int start, int width) {
    float *square = static_cast<float *>(shared_space());
    int64_t first = blockIdx.y * r.weight.cols + start; /* in the factors and the orders */
    load_square(square, r.factored.factors, first, start, width);

    int lane = (int)threadIdx.x % ROW_LANES, size = (int)(r.weight.cols / r.out.scales.cols);
    int64_t own = (int64_t)blockIdx.x * BLOCK_ROWS + threadIdx.x / ROW_LANES;
    int64_t row = blockIdx.y * r.height + own;
    int end = own < r.height ? width : 0;
    float weights[SLOTS], pulls[SLOTS], inverses[SLOTS];
    qd_qparams qparams[SLOTS];
#pragma unroll
    for (int slot = 0; slot < SLOTS; slot++) {
        int j = slot * ROW_LANES + lane;
        weights[slot] = pulls[slot] = inverses[slot] = 0;
        qparams[slot] = {1, 0};
        if (j < end) {
            int col = r.factored.orders[first + j];
            weights[slot] = load_one(r.weight, row, col);
            pulls[slot] = row_of<float>(r.pulls, row)[start + j];
            inverses[slot] = 1 / row_of<float>(r.factored.factors, first + j)[start + j];
            qparams[slot] = qd_qparams_at(r.out.scales, r.out.zeros, r.grid, row, col / size);
        }
    }
#pragma unroll
    for (int slot = SLOTS - 1; slot >= 0; slot--) {
        /* All lanes round at every turn. Nothing pulls on a place after its own turn, so the last
         * turn leaves each lane its final code. */
        float code = 0, error = 0;
#pragma unroll 1
        for (int turn = QD_MIN(width - slot * ROW_LANES, ROW_LANES) - 1; turn >= 0; turn--) {
            code = qd_qparams_code(qparams[slot], r.grid,
                                   weights[slot] + pulls[slot] * inverses[slot]);
            error = weights[slot] - qd_qparams_value(qparams[slot], code);
            float settled =
                qd_bits_float(__shfl_xor_sync(0xFFFFFFFF, qd_float_bits(error), lane ^ turn));
            const float *u = square + lane * PITCH + slot * ROW_LANES + turn;
#pragma unroll
            for (int before = 0; before <= slot; before++)
                pulls[before] += settled * u[before * ROW_LANES * PITCH];
        }
        int j = slot * ROW_LANES + lane;
        if (j < end) {
            row_of<float>(r.errors, row)[j] = error;
            row_of<uint8_t>(r.out.codes, row)[r.factored.orders[first + j]] =
                (uint8_t)qd_code_bits(r.grid.levels, code);
        }
    }
}

/* One row's group, whose places stand for `columns`. Leaves w - q in `weights`. */
QD_DEVICE void round_group(const qd_quantized &out, const qd_grid &grid, int64_t row,
                           const int32_t *columns, const qd_group_metric *metric, qd_lanes *weights,
                           qd_lanes *targets, bool searches) {
    int group = columns[0] / grid.group;
    qd_qparams units = {1, 1};
    if (grid.scale_bits)
        units = qd_qparams_at(out.scales, out.zeros, grid, row, group);
    qd_group_trial best;
    best.scale[0] = units.scale;
    best.zero[0] = units.zero;
    qd_round_group(&best, grid, metric, targets, searches);
    row_of<float>(out.scales, row)[group] = best.scale[0];
    if (out.zeros.data)
        row_of<float>(out.zeros, row)[group] = best.zero[0];
    for (int j = 0; j < grid.group; j++) {
        row_of<uint8_t>(out.codes, row)[columns[j]] =
            (uint8_t)qd_block_code_bits(grid.levels, best.codes[j][0]);
        weights[j][0] -= qd_qparams_value({best.scale[0], best.zero[0]}, best.codes[j][0]);
    }
}

/* As strip_kernel, for a grid that has blocks. A thread takes a row through all the trials, so a
 * block is one warp, to reach every multiprocessor with few rows. */
__global__ void __launch_bounds__(WARP) groups_kernel(Rounding r, int start, int width) {
    auto *rows = static_cast<float(*)[QD_BLOCK]>(shared_space());
    qd_group_metric metric = {rows[QD_BLOCK], rows};
    int64_t first = blockIdx.y * r.weight.cols + start; /* in the factors and the orders */
    int64_t own = (int64_t)blockIdx.x * WARP + threadIdx.x, row = blockIdx.y * r.height + own;
    int size = r.grid.group;
    for (int at = width - size; at >= 0; at -= size) {
        auto u = [&](int j) { return row_of<float>(r.factored.factors, first + at + j) + start; };
        __syncthreads();
        if ((int)threadIdx.x < size)
            qd_metric_set_row(&metric, (int)threadIdx.x, u((int)threadIdx.x) + at, size);
        __syncthreads();
        if (own >= r.height)
            continue;
        const int32_t *columns = r.factored.orders + first + at;
        float *errors = row_of<float>(r.errors, row);
        qd_lanes weights[QD_BLOCK] = {}, targets[QD_BLOCK] = {};
        for (int j = 0; j < size; j++) {
            weights[j][0] = load_one(r.weight, row, columns[j]);
            targets[j][0] = row_of<float>(r.pulls, row)[start + at + j];
            for (int k = at + size; k < width; k++)
                targets[j][0] += u(j)[k] * errors[k];
        }
        qd_group_targets(targets, weights, &metric, size);
        round_group(r.out, r.grid, row, columns, &metric, weights, targets, r.searches);
        for (int j = 0; j < size; j++)
            errors[at + j] = weights[j][0];
    }
}

void round_strips(qd_quantized out, qd_mat weight, qd_grid grid, qd_factored factored,
                  bool searches) {
    if (!weight.rows)
        return;
    int64_t rows = weight.rows, n = weight.cols, count = factored.factors.rows / n;
    qd_mat pulls = qd_mat_of(workspace<float>(0, rows * n), QD_F32, rows, n);
    qd_mat errors = qd_mat_of(workspace<float>(1, rows * STRIP), QD_F32, rows, STRIP);
    Rounding rounding = {out, weight, grid, factored, pulls, errors, rows / count, searches};
    zero(pulls);
    for (int64_t start = (n - 1) / STRIP * STRIP; start >= 0; start -= STRIP) {
        int64_t width = QD_MIN(n - start, STRIP);
        if (qd_grid_has_blocks(grid))
            launch(groups_kernel, {qd_ceil_div(rounding.height, WARP), count}, WARP,
                   (int64_t)sizeof(float[QD_BLOCK + 1][QD_BLOCK]), rounding, (int)start,
                   (int)width);
        else
            launch(strip_kernel, {qd_ceil_div(rounding.height, BLOCK_ROWS), count}, THREADS,
                   STRIP * PITCH * (int64_t)sizeof(float), rounding, (int)start, (int)width);
        if (start)
            add_stacked_products(qd_mat_cols(pulls, 0, start), qd_mat_cols(errors, 0, width),
                                 qd_mat_cols(factored.factors, start, width), count, n);
    }
}

} // namespace

void round_columns(qd_quantized out, qd_mat weight, qd_grid grid, qd_factored factored) {
    round_strips(out, weight, grid, factored, false);
}

void round_blocks(qd_quantized out, qd_mat weight, qd_grid grid, qd_block_rounding how) {
    if (grid.scale_bits)
        each_cell(weight.rows, weight.cols / QD_SUPER_BLOCK,
                  [=] __device__(int64_t row, int64_t index) {
                      qd_set_units(row_of<float>(out.scales, row),
                                   out.zeros.data ? row_of<float>(out.zeros, row) : nullptr, grid,
                                   qd_mat_at(weight, row, 0), weight.type, index * QD_SUPER_BLOCK);
                  });
    if (how.factored.factors.data) {
        round_strips(out, weight, grid, how.factored, how.searches);
        return;
    }
    each_cell(weight.rows, out.scales.cols, [=] __device__(int64_t row, int64_t group) {
        const float *importance =
            how.importance.data
                ? row_of<float>(how.importance, row * how.importance.rows / weight.rows)
                : nullptr;
        float own[QD_BLOCK];
        qd_group_metric metric = {own, nullptr};
        int32_t columns[QD_BLOCK] = {};
        qd_lanes weights[QD_BLOCK];
        for (int j = 0; j < grid.group; j++) {
            columns[j] = (int32_t)group * grid.group + j;
            metric.importance[j] = importance ? importance[columns[j]] : 1;
            weights[j][0] = load_one(weight, row, columns[j]);
        }
        round_group(out, grid, row, columns, &metric, weights, weights, how.searches);
    });
}

} // namespace gpu
