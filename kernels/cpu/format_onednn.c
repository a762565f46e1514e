/* Large products through oneDNN, of floats and of codes. Its quick kernels write only dense blocks,
 * so each goes to the stack first. */
#include "kernels/cpu/onednn.h"
#include "kernels/cpu/product.h"
#include "kernels/cpu/vector.h"

enum {
    ROWS = 48, /* whole steps of AVX-512's kernels, of 6 rows, and of AMX's, of 16 */
    PANEL = 64,
    SLAB_WORDS = 512,
};

/* Padded, so that ragged depths share a few kernels. */
static int32_t words_of(qd_type type, int64_t depth) {
    return (int32_t)qd_pad(qd_words_of(type, depth));
}

QD_INLINE void multiply_block(void *block, qd_mat c, const void *left, const void *right,
                              qd_type type, int64_t depth) {
    for (int64_t i = 0; i < c.rows; i++)
        qd_prefetch_row(c, i);
    qd_onednn_multiply(block, left, right,
                       (qd_block_shape){type, (int32_t)c.rows, PANEL, words_of(type, depth)});
}

static int64_t left_float_bytes(int64_t depth) {
    return (int64_t)4 * ROWS * words_of(QD_TILE_TYPE, depth);
}

static int64_t right_float_bytes(int64_t depth) {
    return (int64_t)4 * PANEL * words_of(QD_TILE_TYPE, depth);
}

static void pack_left_floats(void *to, const qd_operand *operand, qd_piece piece) {
    qd_pack_left(to, qd_operand_piece(operand, piece), operand->by_columns, QD_TILE_TYPE,
                 words_of(QD_TILE_TYPE, piece.depth));
}

static void pack_right_floats(void *to, const qd_operand *operand, qd_piece piece) {
    qd_pack_right(to, qd_operand_piece(operand, piece), operand->by_columns, QD_TILE_TYPE,
                  words_of(QD_TILE_TYPE, piece.depth), PANEL);
}

static void multiply_floats(const qd_mat *out, const void *left, const void *right, int64_t depth,
                            bool accumulate) {
    qd_mat c = *out;
    _Alignas(64) float block[ROWS][PANEL];
    multiply_block(block, c, left, right, QD_TILE_TYPE, depth);
    for (int64_t i = 0; i < c.rows; i++)
        qd_put_row(qd_row(c, i), block[i], c.cols, PANEL, accumulate);
}

const qd_product_format qd_float_format = {.left = {ROWS, left_float_bytes, pack_left_floats},
                                           .right = {PANEL, right_float_bytes, pack_right_floats},
                                           .slab = (int64_t)SLAB_WORDS * QD_TILE_PER_WORD,
                                           .panels = 4,
                                           .multiply = multiply_floats};

/* Tokens are the unsigned side, as their raw codes. Their zero is taken out afterwards, through
 * the sum of each weight row. */
typedef struct {
    float scales[ROWS];
    int32_t middle;
    _Alignas(64) uint8_t codes[];
} token_tile;

typedef struct {
    float scales[PANEL];
    int32_t sums[PANEL];
    int32_t words[];
} weight_panel;

static int64_t tile_bytes(int64_t depth) {
    return (int64_t)sizeof(token_tile) + (int64_t)4 * ROWS * words_of(QD_U8, depth);
}

static int64_t panel_bytes(int64_t depth) {
    return (int64_t)sizeof(weight_panel) + (int64_t)4 * PANEL * words_of(QD_U8, depth);
}

/* A row's padding is left as it is, since the weights' is 0. */
static void pack_tokens(void *to, const qd_operand *operand, qd_piece piece) {
    token_tile *tile = to;
    qd_mat codes = qd_operand_piece(operand, piece);
    tile->middle = 1 << (operand->bits - 1);
    for (int64_t i = 0; i < piece.count; i++) {
        tile->scales[i] = operand->scales[piece.line + i];
        memcpy(tile->codes + i * 4 * words_of(QD_U8, piece.depth), qd_mat_at(codes, i, 0),
               (size_t)piece.depth);
    }
}

static void pack_weights(void *to, const qd_operand *operand, qd_piece piece) {
    const qd_packed *weight = operand->packed;
    weight_panel *panel = memset(to, 0, sizeof *panel);
    int64_t words = words_of(QD_U8, piece.depth);
    qd_mat rows = qd_mat_of(qd_cpu_scratch(PANEL * words), QD_I32, piece.count, words);
    uint8_t middle = (uint8_t)(1 << (weight->grid.bits - 1));
    for (int64_t j = 0; j < piece.count; j++) {
        uint8_t *restrict codes = qd_mat_at(rows, j, 0);
        qd_cpu_unpack_codes(codes, weight, piece.line + j, piece.first, piece.depth);
        memset(codes + piece.depth, middle, (size_t)(4 * words - piece.depth));
        int32_t sum = 0;
        for (int64_t k = 0; k < 4 * words; k++) {
            sum += codes[k];
            codes[k] -= middle;
        }
        panel->sums[j] = sum - 4 * (int32_t)words * middle;
        panel->scales[j] = *qd_row(weight->scales, piece.line + j);
    }
    qd_pack_right(panel->words, rows, false, QD_U8, words, PANEL);
}

static void multiply_codes(const qd_mat *out, const void *left, const void *right, int64_t depth,
                           bool accumulate) {
    qd_mat c = *out;
    const token_tile *x = left;
    const weight_panel *w = right;
    _Alignas(64) int32_t block[ROWS][PANEL];
    int32_t offsets[PANEL];
    multiply_block(block, c, x->codes, w->words, QD_U8, depth);
    for (int64_t j = 0; j < PANEL; j++)
        offsets[j] = x->middle * w->sums[j];
    for (int64_t i = 0; i < c.rows; i++) {
        float values[PANEL];
        for (int64_t j = 0; j < PANEL; j++)
            values[j] = (float)(block[i][j] - offsets[j]) * (x->scales[i] * w->scales[j]);
        qd_put_row(qd_row(c, i), values, c.cols, PANEL, accumulate);
    }
}

const qd_product_format qd_byte_format = {.left = {ROWS, tile_bytes, pack_tokens},
                                          .right = {PANEL, panel_bytes, pack_weights},
                                          .slab = (int64_t)4 * SLAB_WORDS,
                                          .panels = 4,
                                          .multiply = multiply_codes};
