/* Scale, Kronecker products, range, clip and rounding in one kernel: a row is read once and
 * written once. */
#include "kernels/cuda/transform.cuh"

namespace gpu {
namespace {

template <class Row>
QD_DEVICE void round_row(const qd_quantized &out, const Row &values, int cols,
                         const qd_quantizer &quantizer, int64_t row) {
    if (!quantizer.grid.bits) {
        whole_block().each_quad(0, cols, [&](int col, int left) {
            store(out.values, row, col, left, values.get(col, left));
        });
        return;
    }
    each_group(values, cols, quantizer, row, [&](const Group &group) {
        qd_qparams qparams = group.fit.qparams;
        group.team.each_quad(group.first, group.end, [&](int col, int left) {
            Quad x = values.get(col, left);
            Quad codes = make_quad([&](int e) { return qd_group_code(group.fit, x.v[e]); });
            if (out.values.data)
                store(out.values, row, col, left,
                      make_quad([&](int e) { return qd_qparams_value(qparams, codes.v[e]); }));
            if (out.codes.data)
                store(row_of<uint8_t>(out.codes, row) + col, left, make_quad([&](int e) {
                          return (float)qd_code_bits(quantizer.grid.levels, codes.v[e]);
                      }));
        });
        if (group.leads() && out.scales.data)
            row_of<float>(out.scales, row)[group.index] = qparams.scale;
        if (group.leads() && out.zeros.data)
            row_of<float>(out.zeros, row)[group.index] = qparams.zero;
    });
}

__global__ void __launch_bounds__(THREADS)
    plain_kernel(qd_quantized out, qd_mat in, qd_quantizer quantizer, Tiling) {
    for (int64_t row = blockIdx.x; row < in.rows; row += gridDim.x) {
        prefetch_row(in, row + gridDim.x);
        round_row(out, ScaledRow{in, quantizer.transform.scale, row}, (int)in.cols, quantizer, row);
    }
}

template <bool SHARED>
__global__ void __launch_bounds__(MOST_TILE_THREADS, 2)
    kronecker_kernel(qd_quantized out, qd_mat in, qd_quantizer quantizer, Tiling tiling) {
    Kronecker<SHARED> factors(quantizer.transform, tiling);
    Tile x = factors.copy(0), t = factors.copy(1);
    for (int64_t row = blockIdx.x; row < in.rows; row += gridDim.x) {
        factors.apply(x, t, x, {in, quantizer.transform.scale, row});
        round_row(out, factors.as_row(x, factors.c), (int)in.cols, quantizer, row);
        __syncthreads();
    }
}

} // namespace

void quantize(qd_quantized out, qd_mat in, qd_quantizer quantizer) {
    Tiling(quantizer.transform, in, 2)
        .run(plain_kernel, kronecker_kernel<true>, kronecker_kernel<false>, out, in, quantizer);
}

} // namespace gpu
