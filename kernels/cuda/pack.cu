/* Packed weights: writing them, reading them, and multiplying by them in integers. */
#include "kernels/cuda/matmul.cuh"
#include "kernels/cuda/quad.cuh"
#include "kernels/math/pack.h"

namespace gpu {
namespace {

constexpr int64_t MOST_SUMS = 1 << 26; /* held at once by matmul_integer */

QD_DEVICE float code_at(const qd_packed &weight, int64_t row, int64_t col) {
    return (float)qd_unpack_code(row_of<uint32_t>(weight.words, row), weight.grid.bits, col);
}

/* Signed bytes of code(row, col) - middle, with zeros around them to the sizes that int8 tensor
 * cores take. */
template <class Code> qd_mat centred(int slot, int64_t rows, int64_t cols, int bits, Code code) {
    int64_t height = round_up(rows, INTEGER_MULTIPLE), width = round_up(cols, INTEGER_MULTIPLE);
    qd_mat bytes = qd_mat_of(workspace<uint8_t>(slot, height * width), QD_U8, height, width);
    float middle = qd_grid_middle(qd_grid{.bits = bits});
    each_quad(height, width, [=] __device__(int64_t row, int64_t col, int left) {
        store(row_of<uint8_t>(bytes, row) + col, left, make_quad([&](int e) {
                  return row < rows && col + e < cols ? code(row, col + e) - middle : 0.0F;
              }));
    });
    return bytes;
}

struct WeightCode {
    qd_packed weight;

    QD_DEVICE float operator()(int64_t row, int64_t col) const {
        return code_at(weight, row, col);
    }
};

struct InputCode {
    qd_mat codes;

    QD_DEVICE float operator()(int64_t row, int64_t col) const {
        return row_of<uint8_t>(codes, row)[col];
    }
};

void scale_sums(qd_mat out, qd_mat sums, const float *scales, qd_mat weight_scales,
                bool accumulate) {
    each_quad(out.rows, out.cols, [=] __device__(int64_t row, int64_t col, int left) {
        int4 four = *reinterpret_cast<const int4 *>(row_of<int32_t>(sums, row) + col);
        Quad y = Quad{{(float)four.x, (float)four.y, (float)four.z, (float)four.w}} * scales[row] *
                 make_quad([&](int e) {
                     return e < left ? *row_of<float>(weight_scales, col + e) : 0.0F;
                 });
        store(out, row, col, left, accumulate ? y + load(out, row, col, left) : y);
    });
}

} // namespace

void nest(qd_quantized cells, qd_grid grid) {
    int count = QD_NEST / grid.group;
    each_cell(cells.scales.rows, cells.scales.cols / count,
              [=] __device__(int64_t row, int64_t index) {
                  qd_cells_nest(grid, row_of<float>(cells.scales, row) + index * count,
                                cells.zeros.data ? row_of<float>(cells.zeros, row) + index * count
                                                 : nullptr);
              });
}

void encode(qd_quantized out, qd_mat weight, qd_grid grid) {
    int size = (int)qd_grid_group(grid, weight.cols);
    each_cell(weight.rows, weight.cols, [=] __device__(int64_t row, int64_t col) {
        qd_cell cell = qd_cell_at(out.scales, out.zeros, grid, row, (int)col / size);
        row_of<uint8_t>(out.codes, row)[col] = (uint8_t)qd_code_bits(
            grid.levels, qd_cell_code(cell, grid, load_one(weight, row, col)));
    });
}

void pack(qd_mat words, qd_mat codes, int bits) {
    each_cell(words.rows, words.cols, [=] __device__(int64_t row, int64_t index) {
        row_of<uint32_t>(words, row)[index] =
            qd_pack_word(row_of<uint8_t>(codes, row), codes.cols, bits, index);
    });
}

void unpack(qd_mat out, qd_packed weight) {
    int size = (int)qd_grid_group(weight.grid, weight.cols);
    each_quad(out.rows, weight.cols, [=] __device__(int64_t row, int64_t col, int left) {
        auto cell_of = [&](int group) {
            return qd_cell_at(weight.scales, weight.zeros, weight.grid, row, group);
        };
        qd_cell first = cell_of((int)col / size);
        int in_first = size - (int)col % size;
        store(out, row, col, left, make_quad([&](int e) {
                  return e < left
                             ? qd_cell_value(e < in_first ? first : cell_of(((int)col + e) / size),
                                             qd_bits_code(weight.grid.levels,
                                                          (int32_t)code_at(weight, row, col + e)))
                             : 0.0F;
              }));
    });
}

void matmul_integer(qd_mat out, qd_mat codes, const float *scales, int bits, qd_packed weight,
                    bool accumulate) {
    if (!out.rows || !out.cols)
        return;
    qd_mat w = centred(0, out.cols, weight.cols, weight.grid.bits, WeightCode{weight});
    int64_t band = round_up(qd_ceil_div(MOST_SUMS, w.rows), 256);
    for (int64_t first = 0; first < out.rows; first += band) {
        int64_t rows = QD_MIN(band, out.rows - first);
        qd_mat x = centred(1, rows, codes.cols, bits, InputCode{qd_mat_rows(codes, first, rows)});
        qd_mat sums = qd_mat_of(workspace<int32_t>(2, x.rows * w.rows), QD_I32, x.rows, w.rows);
        matmul_bytes(sums, x, w);
        scale_sums(qd_mat_rows(out, first, rows), sums, scales + first, weight.scales, accumulate);
    }
}

} // namespace gpu
