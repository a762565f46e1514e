/* Float products in 16-bit integers, of which AVX2 multiplies twice as many as it does floats.
 *
 * A line is a row of a or a column of b. Each run of RUN values along a line is scaled by a power
 * of two, to a length under 2^15 and values under 2^14, and rounded. No sum over a run can then
 * overflow 32 bits, a typical value keeps 11 bits where bf16 keeps 8, and nearly all that came from
 * bf16 is exact.
 *
 * Winograd's form, a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1, trades half the
 * multiplications for additions, which more of a core's units can do. */
#include "kernels/cpu/cpu.h"

#ifdef __AVX2__
#include <immintrin.h>

#include "kernels/cpu/vector.h"

enum {
    PANEL = 16,     /* lines that are packed together */
    RUN = 256,      /* values that share a scale */
    SLAB = 4 * RUN, /* of the sum, packed at once */
    BAND = 8192,    /* lines of each operand, packed at once */
    TASK_ROWS = 16 * PANEL,
    TASK_COLS = 6 * PANEL, /* whose slab stays in the second-level cache */
};

/* One run of a panel: `pairs` holds two neighbouring values of each line. */
typedef struct {
    float scales[PANEL];
    int32_t own[PANEL]; /* each line's sum of -a0 a1 */
    int32_t pairs[][PANEL];
} packed_run;

/* Value p of line i is first[i * line_step + p * value_step], and one of the steps is 1. */
typedef struct {
    const float *first;
    int64_t line_step, value_step;
} lines;

static int64_t run_words(int64_t length) {
    return PANEL * (2 + qd_ceil_div(length, 16) * 8);
}

static int64_t panel_words(int64_t depth) {
    return depth / RUN * run_words(RUN) + (depth % RUN ? run_words(depth % RUN) : 0);
}

/* Of a run, from the sum and the largest of its squares; NaN where they are not finite. The floor
 * covers squares that were too small for a float, and the last factor leaves room for rounding. */
static float scale_of(float sum, float largest) {
    float size = sqrtf(QD_MAX(sum, 4 * largest) + 0x1p-90F) * 1.001F;
    return qd_power_below(size) * 0x1p-14F + (sum - sum);
}

QD_INLINE void add_squares(qd_vec *sums, qd_vec *most, qd_vec values) {
    *sums += values * values;
    *most = qd_vec_max(*most, values * values);
}

static __m256i rounded(const float *x, __m256 inverse_scales) {
    return _mm256_cvtps_epi32(_mm256_loadu_ps(x) * inverse_scales);
}

/* From PANEL rows of `length` values, a multiple of 16. */
static void pack_rows(packed_run *run, const float *x, int64_t stride, int64_t length) {
    for (int64_t first = 0; first < PANEL; first += 4, x += 4 * stride) {
        qd_vec sums[4] = {0}, most[4] = {0};
        for (int64_t p = 0; p < length; p += 8)
            for (int i = 0; i < 4; i++)
                add_squares(&sums[i], &most[i], QD_VEC(x + i * stride + p));
        __m256 inverses[4];
        for (int i = 0; i < 4; i++) {
            run->scales[first + i] = scale_of(qd_vec_sum(sums[i]), qd_vec_largest(most[i]));
            inverses[i] = _mm256_set1_ps(1 / run->scales[first + i]);
        }
        for (int64_t p = 0; p < length; p += 16) {
            __m256 words[4]; /* pairs 0 1 4 5 | 2 3 6 7 of each row */
            for (int i = 0; i < 4; i++)
                words[i] = (__m256)_mm256_packs_epi32(rounded(x + i * stride + p, inverses[i]),
                                                      rounded(x + i * stride + p + 8, inverses[i]));
            __m256 low[] = {_mm256_unpacklo_ps(words[0], words[1]),
                            _mm256_unpackhi_ps(words[0], words[1])};
            __m256 high[] = {_mm256_unpacklo_ps(words[2], words[3]),
                             _mm256_unpackhi_ps(words[2], words[3])};
            for (int64_t half = 0; half < 2; half++) {
                int32_t(*to)[PANEL] = run->pairs + p / 2 + 4 * half;
                _mm256_storeu2_m128((float *)&to[2][first], (float *)&to[0][first],
                                    _mm256_shuffle_ps(low[half], high[half], 0x44));
                _mm256_storeu2_m128((float *)&to[3][first], (float *)&to[1][first],
                                    _mm256_shuffle_ps(low[half], high[half], 0xEE));
            }
        }
    }
}

/* From PANEL columns of `length` values, a multiple of 16. They are copied first, since rows that
 * lie a power of two apart would push each other out of the cache between the two passes. */
static void pack_columns(packed_run *run, const float *x, int64_t stride, int64_t length) {
    float copy[RUN][PANEL];
    qd_vec sums[2] = {0}, most[2] = {0};
    for (int64_t p = 0; p < length; p++) {
        __builtin_prefetch(x + p * stride + PANEL, 0, 2);
        for (int64_t v = 0; v < 2; v++)
            add_squares(&sums[v], &most[v],
                        QD_VEC(copy[p] + 8 * v) = QD_VEC(x + p * stride + 8 * v));
    }
    for (int64_t v = 0; v < 2; v++) {
        for (int i = 0; i < 8; i++)
            run->scales[8 * v + i] = scale_of(sums[v][i], most[v][i]);
        __m256 inverses = 1 / _mm256_loadu_ps(run->scales + 8 * v);
        for (int64_t p = 0; p < length; p += 2) {
            __m256i even = rounded(copy[p] + 8 * v, inverses),
                    odd = rounded(copy[p + 1] + 8 * v, inverses);
            _mm256_storeu_si256((__m256i *)run->pairs[p / 2] + v,
                                _mm256_packs_epi32(_mm256_unpacklo_epi32(even, odd),
                                                   _mm256_unpackhi_epi32(even, odd)));
        }
    }
}

QD_INLINE __m256i half_of(const int32_t words[PANEL], int half) {
    return _mm256_load_si256((const __m256i *)words + half);
}

static void pack_run(packed_run *run, lines from, int64_t count, int64_t length) {
    float padded[PANEL][RUN];
    int64_t whole = qd_ceil_div(length, 16) * 16;
    if (count < PANEL || length < whole) {
        for (int64_t i = 0; i < PANEL; i++)
            for (int64_t p = 0; p < whole; p++)
                padded[i][p] = i < count && p < length
                                   ? from.first[i * from.line_step + p * from.value_step]
                                   : 0;
        from = (lines){padded[0], RUN, 1};
    }
    if (from.value_step == 1)
        pack_rows(run, from.first, from.line_step, whole);
    else
        pack_columns(run, from.first, from.value_step, whole);
    for (int v = 0; v < 2; v++) {
        __m256i own = {0};
        for (int64_t p = 0; p < whole / 2; p += 2)
            own = _mm256_sub_epi32(
                own, _mm256_madd_epi16(half_of(run->pairs[p], v), half_of(run->pairs[p + 1], v)));
        _mm256_store_si256((__m256i *)run->own + v, own);
    }
}

static lines lines_from(lines all, int64_t line, int64_t value) {
    all.first += line * all.line_step + value * all.value_step;
    return all;
}

/* Inside a parallel region. Each thread reads the source in the order that it is stored. */
static void pack(float *panels, lines from, int64_t count, int64_t depth) {
    int64_t panel_count = qd_ceil_div(count, PANEL), runs = qd_ceil_div(depth, RUN);
#pragma omp for nowait
    for (int64_t i = 0; i < panel_count * runs; i++) {
        int64_t panel = from.value_step == 1 ? i / runs : i % panel_count;
        int64_t run = from.value_step == 1 ? i % runs : i / panel_count;
        pack_run((packed_run *)(panels + panel * panel_words(depth) + run * run_words(RUN)),
                 lines_from(from, panel * PANEL, run * RUN), QD_MIN(PANEL, count - panel * PANEL),
                 QD_MIN(RUN, depth - run * RUN));
    }
}

QD_INLINE void put(float *to, qd_vec values, bool accumulate) {
    if (accumulate)
        values += QD_VEC(to);
    QD_VEC(to) = values;
}

/* Four rows of a tile, from `row` on: c = a b, or +=. Sums may wrap on the way. The step is spelled
 * out, and the function kept apart, or GCC would spill some of the sixteen registers that it fills.
 */
__attribute__((noinline)) static void multiply_rows(float c[4][PANEL], const packed_run *a,
                                                    const packed_run *b, int64_t row, int64_t pairs,
                                                    bool accumulate) {
    __m256i sums[4][2];
#pragma GCC unroll 4
    for (int r = 0; r < 4; r++)
        for (int v = 0; v < 2; v++)
            sums[r][v] = _mm256_add_epi32(_mm256_set1_epi32(a->own[row + r]), half_of(b->own, v));
    const int32_t *x = a->pairs[0] + row;
    for (const int32_t(*y)[PANEL] = b->pairs; y < b->pairs + pairs;
         y += 2, x += (int64_t)2 * PANEL) {
#pragma GCC unroll 4
        for (int r = 0; r < 4; r++)
            for (int v = 0; v < 2; v++) {
                __m256i left, right;
                __asm__(
                    "vpaddw %3, %6, %1; vpaddw %4, %5, %2; vpmaddwd %1, %2, %1; vpaddd %1, %0, %0"
                    : "+x"(sums[r][v]), "=&x"(left), "=&x"(right)
                    : "x"(_mm256_set1_epi32(x[r])), "x"(_mm256_set1_epi32(x[PANEL + r])),
                      "x"(half_of(y[0], v)), "x"(half_of(y[1], v)));
            }
    }
#pragma GCC unroll 4
    for (int64_t r = 0; r < 4; r++)
        for (int64_t v = 0; v < 2; v++)
            put(c[r] + 8 * v,
                (qd_vec)_mm256_cvtepi32_ps(sums[r][v]) * QD_VEC(b->scales + 8 * v) *
                    a->scales[row + r],
                accumulate);
}

/* c is at most PANEL x PANEL. */
static void multiply_panels(qd_mat c, const float *a, const float *b, int64_t depth,
                            bool accumulate) {
    float tile[PANEL][PANEL];
    if (depth <= 0 || c.rows <= 0)
        __builtin_unreachable();
    for (int64_t i = 0; i < c.rows; i++)
        __builtin_prefetch(qd_row(c, i), 1, 2);
    for (int64_t done = 0; done < depth; done += RUN, a += run_words(RUN), b += run_words(RUN))
        for (int64_t row = 0; row < c.rows; row += 4)
            multiply_rows(tile + row, (const packed_run *)a, (const packed_run *)b, row,
                          qd_ceil_div(QD_MIN(RUN, depth - done), 8) * 4, done);
    for (int64_t i = 0; i < c.rows; i++) {
        float *to = qd_row(c, i);
        int64_t j = 0;
        for (; j + 8 <= c.cols; j += 8)
            put(to + j, QD_VEC(tile[i] + j), accumulate);
        for (; j < c.cols; j++)
            to[j] = accumulate ? to[j] + tile[i][j] : tile[i][j];
    }
}

/* One slab of one band of each operand. Row i needs no column before `diagonal` + i. */
static void multiply_slab(qd_mat c, lines a, lines b, int64_t depth, int64_t diagonal,
                          bool accumulate) {
    int64_t words = panel_words(depth), a_words = qd_ceil_div(c.rows, PANEL) * words;
    bool same = c.rows == c.cols && memcmp(&a, &b, sizeof a) == 0;
    float *a_panels = qd_cpu_shared_scratch(a_words + qd_ceil_div(c.cols, PANEL) * words);
    float *b_panels = same ? a_panels : a_panels + a_words;
#pragma omp parallel if (c.rows * c.cols * depth > 1 << 20)
    {
        pack(a_panels, a, c.rows, depth);
        if (!same)
            pack(b_panels, b, c.cols, depth);
#pragma omp barrier
#pragma omp for collapse(2) schedule(dynamic) nowait
        for (int64_t top = 0; top < c.rows; top += TASK_ROWS)
            for (int64_t left = 0; left < c.cols; left += TASK_COLS)
                for (int64_t i = top; i < QD_MIN(top + TASK_ROWS, c.rows); i += PANEL)
                    for (int64_t j = QD_MAX(left, diagonal + i);
                         j < QD_MIN(left + TASK_COLS, c.cols); j += PANEL)
                        multiply_panels(qd_mat_block(c, i, j, PANEL, PANEL),
                                        a_panels + i / PANEL * words, b_panels + j / PANEL * words,
                                        depth, accumulate);
    }
}

static lines lines_of(qd_mat m, bool rows) {
    return (lines){m.data, rows ? m.stride : 1, rows ? 1 : m.stride};
}

bool qd_cpu_approximate_product(qd_mat c, qd_mat a, qd_mat b, int flags) {
    int64_t depth = flags & QD_TRANSPOSE_A ? a.rows : a.cols;
    /* OpenBLAS's AVX-512 kernels take as many floats a step as these take integers. */
    if (QD_MIN(QD_MIN(c.rows, c.cols), depth) < 8 || __builtin_cpu_supports("avx512f"))
        return false;
    lines rows = lines_of(a, !(flags & QD_TRANSPOSE_A)),
          columns = lines_of(b, flags & QD_TRANSPOSE_B);
    for (int64_t top = 0; top < c.rows; top += BAND)
        for (int64_t left = flags & QD_UPPER ? top : 0; left < c.cols; left += BAND)
            for (int64_t done = 0; done < depth; done += SLAB)
                multiply_slab(qd_mat_block(c, top, left, BAND, BAND), lines_from(rows, top, done),
                              lines_from(columns, left, done), QD_MIN(SLAB, depth - done),
                              flags & QD_UPPER ? top - left : -BAND, done || flags & QD_ACCUMULATE);
    return true;
}
#else
bool qd_cpu_approximate_product(qd_mat c, qd_mat a, qd_mat b, int flags) {
    (void)c, (void)a, (void)b, (void)flags;
    return false;
}
#endif
