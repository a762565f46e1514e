/* Packed weights: writing them, reading them, and multiplying by them in integers. */
#include "kernels/cuda/matmul.cuh"
#include "kernels/cuda/quad.cuh"
#include "kernels/math/pack.h"

namespace gpu {
namespace {

constexpr int64_t MOST_SUMS = 1 << 26; /* held at once by matmul_int8 */
constexpr int64_t MOST_BAND = 1 << 15; /* some versions of cuBLAS 13.0 refuse over 65,536 rows */
constexpr int FP8_BITS = 4;            /* the widest codes that are multiplied as E4M3 */

/* Both sources give the codes of a quad as the bytes of a word. Those beyond `left` are spare. */
struct WeightCodes {
    qd_mat words;
    int bits;

    QD_DEVICE uint32_t operator()(int64_t row, int col, int left) const {
        uint32_t first_bit = (uint32_t)(col * bits), shift = first_bit % 32, codes = 0;
        const uint32_t *at = row_of<uint32_t>(words, row) + first_bit / 32;
        uint64_t next = shift + QD_MIN(left, QUAD) * bits > 32 ? at[1] : 0;
        auto window = (uint32_t)((next << 32 | at[0]) >> shift);
        for_quad([&](int e) { codes |= (window >> e * bits & ((1U << bits) - 1)) << 8 * e; });
        return codes;
    }
};

struct InputCodes {
    qd_mat bytes;

    QD_DEVICE uint32_t operator()(int64_t row, int col, int left) const {
        const uint8_t *at = row_of<uint8_t>(bytes, row) + col;
        if (left >= QUAD && is_aligned(at, sizeof(uint32_t)))
            return *reinterpret_cast<const uint32_t *>(at);
        uint32_t codes = 0;
        for_quad([&](int e) { codes |= e < left ? (uint32_t)at[e] << 8 * e : 0; });
        return codes;
    }
};

/* Both encodings turn a word of codes into a word of code - middle. */
struct AsInt8 {
    uint32_t lift; /* to a middle of 128, which never carries into the next byte */

    explicit AsInt8(int bits) : lift((128 - (1U << (bits - 1))) * 0x01010101U) {}

    QD_DEVICE uint32_t operator()(uint32_t codes) const {
        return (codes + lift) ^ 0x80808080U;
    }
};

struct AsE4m3 {
    uint32_t table[4] = {}; /* a byte for each code */

    explicit AsE4m3(int bits) {
        for (int code = 0; code < 1 << bits; code++)
            table[code / 4] |= (uint32_t)qd_code_bits(QD_E4M3, (float)(code - (1 << (bits - 1))))
                               << code % 4 * 8;
    }

    /* A permutation picks among 8 bytes, so each code's top bit then picks between two picks. */
    QD_DEVICE uint32_t operator()(uint32_t codes) const {
        uint32_t nibbles = __byte_perm(codes | codes >> 4, 0, 0x4420), low_bits = nibbles & 0x7777;
        return __byte_perm(__byte_perm(table[0], table[1], low_bits),
                           __byte_perm(table[2], table[3], low_bits),
                           0x3210 | (nibbles >> 1 & 0x4444));
    }
};

/* Room for one side of a product, padded to the sizes that tensor cores take. */
ScaledBytes room_for(int slot, int64_t rows, int64_t cols) {
    int64_t height = round_up(rows, INTEGER_MULTIPLE), width = round_up(cols, INTEGER_MULTIPLE);
    uint8_t *data = workspace<uint8_t>(slot, height * (width + (int64_t)sizeof(float)));
    return {qd_mat_of(data, QD_U8, height, width),
            reinterpret_cast<float *>(data + height * width)};
}

/* Fills a side, 16 bytes to a thread, with zeros in the padding. `scales` is one column. */
template <class Codes, class Encoding>
void widen(ScaledBytes out, Codes codes, Encoding encoding, qd_mat scales, int cols) {
    each_cell(out.bytes.rows, out.bytes.cols / INTEGER_MULTIPLE,
              [=] __device__(int64_t row, int64_t run) {
                  int first = (int)(run * INTEGER_MULTIPLE), end = row < scales.rows ? cols : 0;
                  auto word = [&](int col) {
                      int left = end - col;
                      uint32_t present = left >= QUAD ? ~0U : (1U << 8 * QD_MAX(left, 0)) - 1;
                      return encoding(present ? codes(row, col, left) : 0) & present;
                  };
                  *reinterpret_cast<uint4 *>(row_of<uint8_t>(out.bytes, row) + first) = {
                      word(first), word(first + 4), word(first + 8), word(first + 12)};
                  if (!run)
                      out.scales[row] = end ? *row_of<float>(scales, row) : 0.0F;
              });
}

void scale_sums(qd_mat out, qd_mat sums, const float *scales, const float *weight_scales,
                bool accumulate) {
    each_quad(out.rows, out.cols, [=] __device__(int64_t row, int64_t col, int left) {
        int4 four = *reinterpret_cast<const int4 *>(row_of<int32_t>(sums, row) + col);
        Quad y = Quad{{(float)four.x, (float)four.y, (float)four.z, (float)four.w}} * scales[row] *
                 load(weight_scales + col, left);
        store(out, row, col, left, accumulate ? y + load(out, row, col, left) : y);
    });
}

/* The library cannot scale integer sums, so they pass through memory, a band of rows at a time. */
void matmul_int8(qd_mat out, ScaledBytes x, ScaledBytes w, bool accumulate) {
    int64_t width = w.bytes.rows;
    int64_t band = QD_MIN(round_up(qd_ceil_div(MOST_SUMS, width), 256), MOST_BAND);
    for (int64_t first = 0; first < out.rows; first += band) {
        qd_mat part = qd_mat_block(x.bytes, first, 0, band, x.bytes.cols);
        qd_mat sums = qd_mat_of(workspace<int32_t>(2, part.rows * width), QD_I32, part.rows, width);
        matmul_bytes(sums, part, w.bytes);
        scale_sums(qd_mat_block(out, first, 0, band, out.cols), sums, x.scales + first, w.scales,
                   accumulate);
    }
}

} // namespace

void encode(qd_quantized out, qd_mat weight, qd_grid grid) {
    int size = (int)qd_grid_group(grid, weight.cols);
    each_cell(weight.rows, weight.cols, [=] __device__(int64_t row, int64_t col) {
        qd_qparams qparams = qd_qparams_at(out.scales, out.zeros, grid, row, (int)col / size);
        row_of<uint8_t>(out.codes, row)[col] = (uint8_t)qd_code_bits(
            grid.levels, qd_qparams_code(qparams, grid, load_one(weight, row, col)));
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
            return qd_qparams_at(weight.scales, weight.zeros, weight.grid, row, group);
        };
        uint32_t codes = WeightCodes{weight.words, weight.grid.bits}(row, (int)col, left);
        qd_qparams first = cell_of((int)col / size);
        int in_first = size - (int)col % size;
        store(out, row, col, left, make_quad([&](int e) {
                  return e < left ? qd_qparams_value(e < in_first ? first
                                                                  : cell_of(((int)col + e) / size),
                                                     qd_bits_code(weight.grid.levels,
                                                                  (int32_t)(codes >> 8 * e & 255)))
                                  : 0.0F;
              }));
    });
}

void matmul_integer(qd_mat out, qd_mat codes, const float *scales, int bits, qd_packed weight,
                    bool accumulate) {
    if (!out.rows || !out.cols)
        return;
    ScaledBytes w = room_for(0, out.cols, weight.cols), x = room_for(1, out.rows, weight.cols);
    qd_mat x_scales = qd_mat_of(const_cast<float *>(scales), QD_F32, out.rows, 1);
    auto widen_both = [&](auto w_encoding, auto x_encoding) {
        widen(w, WeightCodes{weight.words, weight.grid.bits}, w_encoding, weight.scales,
              (int)weight.cols);
        widen(x, InputCodes{codes}, x_encoding, x_scales, (int)weight.cols);
    };
    ScaledBytes tokens = {qd_mat_rows(x.bytes, 0, out.rows), x.scales};
    if (QD_MAX(bits, weight.grid.bits) <= FP8_BITS && offers_fp8(out, tokens, w)) {
        widen_both(AsE4m3(weight.grid.bits), AsE4m3(bits));
        if (matmul_fp8(out, tokens, w, accumulate))
            return;
    }
    widen_both(AsInt8(weight.grid.bits), AsInt8(bits));
    matmul_int8(out, x, w, accumulate);
}

} // namespace gpu
