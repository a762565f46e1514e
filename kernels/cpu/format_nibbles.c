/* Products of codes, for processors without VNNI.
 *
 * AVX2 multiplies unsigned by signed bytes and adds neighbours into 16 bits. Weights are the
 * unsigned side, as their raw codes; their zero is taken out afterwards, through the sum of each
 * activation row. Narrow codes can add up in 16 bits for many steps before they are widened.
 * 8-bit weights go as two 4-bit planes. */
#include "kernels/cpu/product.h"
#include "kernels/cpu/vector.h"

enum {
    ROWS = 6,   /* activation rows in registers */
    PANEL = 16, /* weight rows in registers */
    SLAB = 4096,
};

/* Signed codes, in rows of whole quads. */
typedef struct {
    float scales[ROWS];
    int32_t sums[ROWS];
    int64_t safe_quads; /* that cannot overflow 16 bits */
    int8_t codes[];
} token_tile;

/* Each plane is [quad][PANEL][4 codes]. */
typedef struct {
    float scales[PANEL];
    int32_t middle, planes;
    _Alignas(64) uint8_t codes[];
} weight_panel;

/* sums += multiple * x panel^T over `quads`, which are too few to overflow 16 bits. On its
 * own, and with the addition spelled out, GCC keeps all twelve partial sums in registers. */
__attribute__((noinline)) static void add_products(int32_t sums[ROWS][PANEL], const int8_t *x,
                                                   int64_t x_stride, const uint8_t *panel,
                                                   int64_t quads, int16_t multiple) {
#ifdef __AVX2__
    __m256i pairs[ROWS][2] = {0};
    for (int64_t quad = 0; quad < quads; quad++, panel += (int64_t)4 * PANEL) {
#pragma GCC unroll 6
        for (int r = 0; r < ROWS; r++) {
            int32_t four;
            memcpy(&four, x + r * x_stride + 4 * quad, sizeof four);
            for (int v = 0; v < 2; v++) {
                __m256i codes = _mm256_loadu_si256((const __m256i *)panel + v);
                __asm__("vpaddw %1, %0, %0"
                        : "+x"(pairs[r][v])
                        : "x"(_mm256_maddubs_epi16(codes, _mm256_set1_epi32(four))));
            }
        }
    }
#pragma GCC unroll 6
    for (int r = 0; r < ROWS; r++)
        for (int v = 0; v < 2; v++) {
            __m256i *sum = (__m256i *)sums[r] + v;
            __m256i wide = _mm256_madd_epi16(pairs[r][v], _mm256_set1_epi16(multiple));
            _mm256_storeu_si256(sum, _mm256_add_epi32(_mm256_loadu_si256(sum), wide));
        }
#else
    for (int r = 0; r < ROWS; r++) {
        int16_t each[PANEL * 4] = {0}; /* in the panel's own order, so that the loop vectorizes */
        for (int64_t quad = 0; quad < quads; quad++)
            for (int j = 0; j < PANEL; j++)
                for (int k = 0; k < 4; k++)
                    each[j * 4 + k] =
                        (int16_t)(each[j * 4 + k] + x[r * x_stride + 4 * quad + k] *
                                                        panel[(quad * PANEL + j) * 4 + k]);
        for (int j = 0; j < PANEL * 4; j++)
            sums[r][j / 4] += multiple * each[j];
    }
#endif
}

static int64_t tile_bytes(int64_t depth) {
    return qd_round_up((int64_t)sizeof(token_tile) + ROWS * qd_round_up(depth, 4), 64);
}

static void pack_tokens(void *to, const qd_operand *operand, qd_piece piece) {
    token_tile *tile = memset(to, 0, (size_t)tile_bytes(piece.depth));
    qd_mat codes = qd_operand_piece(operand, piece);
    int middle = 1 << (operand->bits - 1);
    tile->safe_quads = INT16_MAX / (2 * 15 * middle);
    for (int64_t i = 0; i < piece.count; i++) {
        int8_t *restrict row = tile->codes + i * qd_round_up(piece.depth, 4);
        const uint8_t *from = qd_mat_at(codes, i, 0);
        int32_t sum = 0;
        for (int64_t k = 0; k < piece.depth; k++) {
            row[k] = (int8_t)(from[k] - middle);
            sum += row[k];
        }
        tile->sums[i] = sum;
        tile->scales[i] = operand->scales[piece.line + i];
    }
}

static int64_t one_plane_bytes(int64_t depth) {
    return (int64_t)sizeof(weight_panel) + PANEL * qd_round_up(depth, 4);
}

static int64_t two_plane_bytes(int64_t depth) {
    return one_plane_bytes(2 * qd_round_up(depth, 4));
}

static void pack_weights(void *to, const qd_operand *operand, qd_piece piece) {
    const qd_packed *weight = operand->packed;
    weight_panel *panel = to;
    *panel = (weight_panel){{0}, 1 << (weight->grid.bits - 1), weight->grid.bits > 4 ? 2 : 1};
    const int64_t quads = qd_ceil_div(piece.depth, 4), planes = panel->planes;
    uint32_t row[SLAB / 4] = {0};
    for (int64_t j = 0; j < PANEL; j++) {
        if (j < piece.count) {
            qd_cpu_unpack_codes((uint8_t *)row, weight, piece.line + j, piece.first, piece.depth);
            panel->scales[j] = *qd_row(weight->scales, piece.line + j);
        }
        for (int64_t plane = 0; plane < planes; plane++)
            for (int64_t quad = 0; quad < quads; quad++) {
                uint32_t four = row[quad] >> 4 * plane & 0x0F0F0F0FU;
                memcpy(panel->codes + ((plane * quads + quad) * PANEL + j) * 4, &four, sizeof four);
            }
    }
}

static void multiply(const qd_mat *out, const void *left, const void *right, int64_t depth,
                     bool accumulate) {
    qd_mat c = *out;
    const token_tile *x = left;
    const weight_panel *w = right;
    int32_t sums[ROWS][PANEL] = {0};
    int64_t quads = qd_ceil_div(depth, 4);
    for (int64_t plane = 0; plane < w->planes; plane++)
        for (int64_t quad = 0; quad < quads; quad += x->safe_quads)
            add_products(sums, x->codes + quad * 4, quads * 4,
                         w->codes + (plane * quads + quad) * PANEL * 4,
                         QD_MIN(x->safe_quads, quads - quad), plane ? 16 : 1);
    for (int64_t r = 0; r < c.rows; r++) {
        float values[PANEL];
        for (int64_t j = 0; j < PANEL; j++)
            values[j] =
                (float)(sums[r][j] - x->sums[r] * w->middle) * (x->scales[r] * w->scales[j]);
        qd_put_row(qd_row(c, r), values, c.cols, PANEL, accumulate);
    }
}

const qd_product_format qd_nibble_formats[2] = {
    {{ROWS, tile_bytes, pack_tokens}, {PANEL, one_plane_bytes, pack_weights}, SLAB, 8, multiply},
    {{ROWS, tile_bytes, pack_tokens}, {PANEL, two_plane_bytes, pack_weights}, SLAB, 4, multiply},
};
