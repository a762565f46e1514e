/* Whatever the solver can make of a row comes back from GGUF's blocks unchanged. */
#include "tests/unit/support.h"

#include "core/export/format.h"
#include "core/export/gguf/blocks.h"
#include "kernels/math/pack.h"
#include "kernels/math/random.h"

enum { COLS = 2 * QD_SUPER_BLOCK, CELLS = COLS / 16, KINDS = 6 };

typedef struct {
    uint32_t words[COLS / 4];
    float scales[CELLS], zeros[CELLS];
} stored_row;

static float weight_at(int row, int col) {
    float x = qd_normal(qd_key((uint64_t)row, (uint64_t)col)) * powf(10, row / KINDS % 12 - 9);
    float kinds[KINDS] = {x, 0, fabsf(x), -fabsf(x), col % 200 ? x : 300 * x, col & 64 ? x : 0};
    return kinds[row % KINDS];
}

/* Returns the largest error, as a share of the largest weight. */
static float round_row(stored_row *out, qd_grid grid, int row) {
    for (int g = 0; g < COLS / grid.group; g++) {
        qd_range range = {0};
        for (int col = g * grid.group; col < (g + 1) * grid.group; col++)
            range = (qd_range){fminf(range.low, weight_at(row, col)),
                               fmaxf(range.high, weight_at(row, col))};
        qd_qparams qparams = qd_qparams_fit(grid, range);
        out->scales[g] = qparams.scale;
        out->zeros[g] = grid.symmetric ? 0 : qparams.zero;
    }
    for (int g = 0; grid.scale_bits && g < COLS / grid.group; g += QD_SUPER_BLOCK / grid.group)
        qd_super_block_round(grid, out->scales + g, grid.symmetric ? NULL : out->zeros + g);
    uint8_t codes[COLS];
    float largest = 1e-3F, error = 0; /* fp16 has no scales for weights much below that */
    for (int col = 0; col < COLS; col++) {
        int g = col / grid.group;
        qd_qparams qparams = {out->scales[g],
                              grid.symmetric ? qd_grid_middle(grid) : out->zeros[g]};
        float x = weight_at(row, col), code = qd_qparams_code(qparams, grid, x);
        assert_true(isfinite(qd_qparams_value(qparams, code)));
        codes[col] = (uint8_t)code;
        largest = fmaxf(largest, fabsf(x));
        error = fmaxf(error, fabsf(x - qd_qparams_value(qparams, code)));
    }
    for (int64_t i = 0; i < qd_packed_words(COLS, grid.bits); i++)
        out->words[i] = qd_pack_word(codes, COLS, grid.bits, i);
    return error / largest;
}

static void check_type(const char *name, qd_scheme_request request) {
    qd_scheme scheme = qd_scheme_named(request);
    qd_gguf_format.adapt(&scheme);
    qd_grid grid = scheme.weights.grid;
    const qd_gguf_type *type = qd_gguf_type_named(scheme.weights.type->name);
    assert_string_equal(type->name, name);
    for (int row = 0; row < 600; row++) {
        stored_row made = {0}, found = {0};
        uint8_t blocks[2 * COLS];
        assert_true(round_row(&made, grid, row) < 2.2F / (float)(1 << grid.bits));
        qd_gguf_encode(type, blocks,
                       (qd_gguf_row){made.words, made.scales, made.zeros, COLS, grid.group});
        qd_gguf_decode(
            type, (qd_gguf_row){found.words, found.scales, found.zeros, COLS, grid.group}, blocks);
        assert_memory_equal(found.words, made.words, sizeof made.words);
        for (int g = 0; g < CELLS; g++)
            assert_true(found.scales[g] == made.scales[g] && found.zeros[g] == made.zeros[g]);
    }
}

static void plain_blocks_lose_nothing(void **state) {
    (void)state;
    check_type("Q8_0", (qd_scheme_request){"w8a16", 32, true});
    check_type("Q4_0", (qd_scheme_request){"w4a16", 32, true});
    check_type("Q4_0", (qd_scheme_request){"w4a16", 128, true});
}

static void k_quants_lose_nothing(void **state) {
    (void)state;
    check_type("Q4_K", (qd_scheme_request){"w4a16", 32, false});
    check_type("Q3_K", (qd_scheme_request){"w3a16", 32, false});
    check_type("Q2_K", (qd_scheme_request){"w2a16", 32, false});
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(plain_blocks_lose_nothing),
                                       cmocka_unit_test(k_quants_lose_nothing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
