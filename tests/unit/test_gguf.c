/* Whatever the solver can make of a row comes back from GGUF's blocks unchanged. */
#include "tests/unit/support.h"

#include "core/export/gguf/blocks.h"
#include "kernels/math/pack.h"
#include "kernels/math/random.h"

enum { QD_BLOCK_ROWS = 1 };
#include "kernels/math/blocks.h"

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

/* Returns the squared error, as a share of the row's squares. */
static double round_row(stored_row *out, qd_grid grid, int row, bool searches) {
    float weights[COLS], ones[QD_BLOCK];
    uint8_t codes[COLS];
    double squares = 1e-6 * COLS, error = 0; /* fp16 has no scales for weights much below that */
    for (int col = 0; col < COLS; col++) {
        weights[col] = weight_at(row, col);
        ones[col % QD_BLOCK] = 1;
    }
    for (int first = 0; grid.scale_bits && first < COLS; first += QD_SUPER_BLOCK)
        qd_set_units(out->scales, out->zeros, grid, weights, QD_F32, first);
    for (int first = 0, g = 0; first < COLS; first += grid.group, g++) {
        qd_group_trial best = {{out->scales[g]}, {out->zeros[g]}};
        qd_round_group(&best, grid, &(qd_group_metric){ones}, (qd_lanes *)&weights[first],
                       searches);
        out->scales[g] = *best.scale;
        out->zeros[g] = grid.symmetric ? 0 : *best.zero;
        for (int col = first; col < first + grid.group; col++) {
            codes[col] = (uint8_t)qd_block_code_bits(grid.levels, *best.codes[col - first]);
            float code = qd_bits_code(grid.levels, codes[col]);
            assert_true(code == *best.codes[col - first]);
            error += pow(weights[col] - *best.scale * (code - *best.zero), 2);
            squares += pow(weights[col], 2);
        }
    }
    for (int64_t i = 0; i < qd_packed_words(COLS, grid.bits); i++)
        out->words[i] = qd_pack_word(codes, COLS, grid.bits, i);
    return error / squares;
}

static void check_type(const qd_gguf_type *type, qd_grid grid) {
    double bits = 8.0 * type->bytes / type->cols;
    for (int row = 0; row < 144; row++) {
        stored_row made = {0}, found = {0};
        uint8_t blocks[2 * COLS];
        double plain = round_row(&made, grid, row, false),
               searched = round_row(&made, grid, row, true);
        assert_true(searched <= plain * 1.0001);
        /* No code can do better than 4^-bits on normal weights. Outliers are harder. */
        assert_true(searched < (row % KINDS == 4 ? 25 : 6.5) * pow(4, -bits));
        qd_gguf_encode(type, blocks,
                       (qd_gguf_row){made.words, made.scales, made.zeros, COLS, grid.group});
        qd_gguf_decode(
            type, (qd_gguf_row){found.words, found.scales, found.zeros, COLS, grid.group}, blocks);
        assert_memory_equal(found.words, made.words, sizeof made.words);
        for (int g = 0; g < CELLS; g++)
            assert_true(found.scales[g] == made.scales[g] && found.zeros[g] == made.zeros[g]);
    }
}

static void blocks_lose_nothing(void **state) {
    (void)state;
    int checked = 0;
    for (const qd_grid_type *type = qd_grid_types; type->name; type++)
        if (type->ggml_block) {
            check_type(qd_gguf_type_named(type->name), type->grid);
            checked++;
        }
    assert_int_equal(checked, 17);
}

static double point_cost(qd_levels levels, int point, const float *sizes, const float *weights) {
    int base = levels >= QD_IQ2_S ? 3 : 8;
    double cost = 0;
    for (int j = 0; j < (base == 3 ? 8 : 4); j++, point /= base)
        cost += weights[j] * pow(sizes[j] - qd_lattice_level(levels, point % base), 2);
    return cost;
}

static void a_lattice_gives_its_nearest_point(void **state) {
    (void)state;
    for (uint64_t trial = 0; trial < 1000; trial++) {
        qd_levels levels = QD_IQ3_S + trial % 5;
        qd_lattice lattice = qd_lattice_of(levels);
        int width = levels >= QD_IQ2_S ? 8 : 4;
        float sizes[8], weights[8];
        qd_lanes rounded[8];
        for (uint64_t j = 0; j < 8; j++) {
            *rounded[j] = sizes[j] = fabsf(qd_normal(qd_key(trial, j))) * lattice.typical;
            weights[j] = expf(qd_normal(qd_key(trial, j + 8)));
        }
        qd_nearest_point(rounded, weights, levels, width == 8 ? 3 : 8, width);
        double cost = 0, least = INFINITY;
        for (int j = 0; j < width; j++)
            cost += weights[j] * pow(sizes[j] - *rounded[j], 2);
        for (int i = 0; i < lattice.count; i++)
            least = fmin(least, point_cost(levels, lattice.points[i], sizes, weights));
        assert_true(fabs(cost - least) <= 1e-4 * least);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(blocks_lose_nothing),
                                       cmocka_unit_test(a_lattice_gives_its_nearest_point)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
