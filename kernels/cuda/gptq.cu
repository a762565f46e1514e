/* GPTQ's rounding, a strip of places at a time, from the last. One kernel rounds the strip in every
 * row of every matrix, and one product then adds its errors' pull to all the places before it. */
#include "kernels/cuda/matmul.cuh"
#include "kernels/cuda/quad.cuh"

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

} // namespace

void round_columns(qd_quantized out, qd_mat weight, qd_grid grid, qd_factored factored) {
    if (!weight.rows)
        return;
    int64_t rows = weight.rows, n = weight.cols, count = factored.factors.rows / n;
    qd_mat pulls = qd_mat_of(workspace<float>(0, rows * n), QD_F32, rows, n);
    qd_mat errors = qd_mat_of(workspace<float>(1, rows * STRIP), QD_F32, rows, STRIP);
    Rounding rounding = {out, weight, grid, factored, pulls, errors, rows / count};
    zero(pulls);
    for (int64_t start = (n - 1) / STRIP * STRIP; start >= 0; start -= STRIP) {
        int64_t width = QD_MIN(n - start, STRIP);
        launch(strip_kernel, {qd_ceil_div(rounding.height, BLOCK_ROWS), count}, THREADS,
               STRIP * PITCH * (int64_t)sizeof(float), rounding, (int)start, (int)width);
        if (start)
            add_stacked_products(qd_mat_cols(pulls, 0, start), qd_mat_cols(errors, 0, width),
                                 qd_mat_cols(factored.factors, start, width), count, n);
    }
}

} // namespace gpu
