/* Products in Winograd's form, a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1. It trades half
 * the multiplications for additions, which more of a core's units can do, and is exact in integers.
 *
 * Floats become 16-bit integers. Each run of RUN values along a line is scaled by a power of two,
 * to a length under 2^15 and values under 2^14, and rounded. No sum over a run can then overflow 32
 * bits, a typical value keeps 11 bits where bf16 keeps 8, and nearly all that came from bf16 is
 * exact. With VNNI, codes of up to 7 bits go the same way, as bytes. */
#include "kernels/cpu/product.h"
#include "kernels/cpu/vector.h"

enum {
    PANEL = 2 * QD_LANES, /* lines that are packed together */
    ROWS = QD_LANES / 2,  /* whose sums fill half the registers */
    STEP =
        2 * QD_LANES, /* values that fill a vector of words; a word has values p and p + QD_LANES */
    RUN = 256,        /* values that share a scale */
};

typedef int32_t words __attribute__((vector_size(QD_LANES * 4), may_alias));

/* One run of a panel. A word is 32 bits of one line, and even words are a0 or b0. */
typedef struct {
    float scales[PANEL];
    words own[2]; /* what each line adds to every sum of its own */
    words values[][2];
} packed_run;

/* A step is %0 += (a0 + b1)(a1 + b0), summed over the values of a word. */
#ifdef __AVX512F__
#define PAIR_PRODUCTS(a, b) (words) _mm512_madd_epi16((__m512i)(a), (__m512i)(b))
#define INT16_STEP "vpaddw %3, %6, %1; vpaddw %4, %5, %2; vpdpwssd %2, %1, %0"
#else
#define PAIR_PRODUCTS(a, b) (words) _mm256_madd_epi16((__m256i)(a), (__m256i)(b))
#define INT16_STEP "vpaddw %3, %6, %1; vpaddw %4, %5, %2; vpmaddwd %1, %2, %1; vpaddd %1, %0, %0"
#endif
#define BYTE_STEP "vpaddb %3, %6, %1; vpaddb %4, %5, %2; vpdpbusd %2, %1, %0"

/* ROWS rows of a tile, from `row` on: c = a b, or +=. Sums may wrap on the way. The step is spelled
 * out, or GCC would spill some of the registers that it fills. */
QD_INLINE void multiply_rows(float c[ROWS][PANEL], const packed_run *a, const packed_run *b,
                             int64_t row, int64_t count, bool accumulate, bool bytes) {
    words sums[ROWS][2];
#pragma GCC unroll 8
    for (int r = 0; r < ROWS; r++)
        for (int v = 0; v < 2; v++)
            sums[r][v] = b->own[v] + ((const int32_t *)a->own)[row + r];
    const int32_t *x = (const int32_t *)a->values + row;
    for (const words(*y)[2] = b->values; y < b->values + count; y += 2, x += (int64_t)2 * PANEL) {
        /* Between them, a tile's rows ask for what follows each side in memory. */
        if (!bytes && QD_LANES == 16) { /* with fewer lanes, loads are the limit */
            __builtin_prefetch((const char *)(y + count + 2) + row / ROWS * sizeof(words), 0, 2);
            __builtin_prefetch(x + (count + 2) * PANEL + row / ROWS * QD_LANES - row, 0, 2);
        }
#pragma GCC unroll 8
        for (int r = 0; r < ROWS; r++)
            for (int v = 0; v < 2; v++) {
                words even = (words){0} + x[r], odd = (words){0} + x[PANEL + r], left, right;
                if (bytes)
                    __asm__(BYTE_STEP
                            : "+v"(sums[r][v]), "=&v"(left), "=&v"(right)
                            : "v"(even), "v"(odd), "v"(y[0][v]), "v"(y[1][v]));
                else
                    __asm__(INT16_STEP
                            : "+v"(sums[r][v]), "=&v"(left), "=&v"(right)
                            : "v"(even), "v"(odd), "v"(y[0][v]), "v"(y[1][v]));
            }
    }
#pragma GCC unroll 8
    for (int64_t r = 0; r < ROWS; r++)
        for (int64_t v = 0; v < 2; v++) {
            qd_vec values = __builtin_convertvector(sums[r][v], qd_vec) *
                            QD_VEC(b->scales + QD_LANES * v) * a->scales[row + r];
            if (accumulate)
                values += QD_VEC(c[r] + QD_LANES * v);
            QD_VEC(c[r] + QD_LANES * v) = values;
        }
}

QD_INLINE void prefetch_rows(qd_mat c, int64_t row) {
    for (int64_t i = row; i < row + ROWS; i++)
        qd_prefetch(qd_row(c, i), PANEL);
}

/* Sets a run's words for QD_LANES lines, from a vector of each line's. */
QD_INLINE void put_square(packed_run *run, int64_t word, int64_t half, qd_vec square[QD_LANES]) {
    qd_vec_transpose(square);
#pragma GCC unroll 16
    for (int i = 0; i < QD_LANES; i++)
        run->values[word + i][half] = (words)square[i];
}

static int64_t run_bytes(int64_t length) {
    return (int64_t)sizeof(packed_run) + 2 * qd_round_up(length, STEP) * PANEL;
}

static int64_t panel_bytes(int64_t depth) {
    return depth / RUN * run_bytes(RUN) + (depth % RUN ? run_bytes(depth % RUN) : 0);
}

/* Sets the scales of QD_LANES lines from the sums and the largest of their squares, and returns
 * their inverses. They are NaN where those are not finite. The floor covers squares that were too
 * small for a float, and the last factor leaves room for rounding. */
static qd_vec set_scales(float *restrict scales, qd_vec sums, qd_vec largest) {
    float sizes[QD_LANES];
    QD_VEC(sizes) = qd_vec_max(sums, 4 * largest) + 0x1p-90F;
#pragma omp simd
    for (int i = 0; i < QD_LANES; i++)
        scales[i] = qd_power_below(sqrtf(sizes[i]) * 1.001F) * 0x1p-14F;
    return 1 / (QD_VEC(scales) += 0 * sums);
}

QD_INLINE void add_squares(qd_vec *sums, qd_vec *most, qd_vec values) {
    *sums += values * values;
    *most = qd_vec_max(*most, values * values);
}

/* Adding 1.5 * 2^23 leaves the nearest integer in the low bits. */
QD_INLINE words rounded(qd_vec low, qd_vec high, qd_vec inverses) {
    typedef uint32_t bits __attribute__((vector_size(QD_LANES * 4)));
    return (words)(((bits)(low * inverses + 12582912.0F) & 0xFFFF) |
                   (bits)(high * inverses + 12582912.0F) << 16);
}

/* Both take PANEL lines of a whole number of steps. */
static void pack_rows(packed_run *run, qd_mat m) {
    for (int64_t half = 0; half < 2; half++) {
        qd_mat lines = qd_mat_rows(m, half * QD_LANES, QD_LANES);
        qd_vec sums = {0}, most = {0};
        for (int i = 0; i < QD_LANES; i++) {
            qd_vec line_sums = {0}, line_most = {0};
            qd_prefetch(qd_row(lines, i) + RUN, RUN);
            for (int64_t p = 0; p < m.cols; p += QD_LANES)
                add_squares(&line_sums, &line_most, QD_VEC(qd_row(lines, i) + p));
            sums[i] = qd_vec_sum(line_sums);
            most[i] = qd_vec_largest(line_most);
        }
        float inverses[QD_LANES];
        QD_VEC(inverses) = set_scales(run->scales + half * QD_LANES, sums, most);
        for (int64_t p = 0; p < m.cols; p += STEP) {
            qd_vec square[QD_LANES];
#pragma GCC unroll 16
            for (int i = 0; i < QD_LANES; i++)
                square[i] = (qd_vec)rounded(QD_VEC(qd_row(lines, i) + p),
                                            QD_VEC(qd_row(lines, i) + p + QD_LANES),
                                            inverses[i] - (qd_vec){0});
            put_square(run, p / 2, half, square);
        }
    }
}

/* The columns are copied first, since rows that lie a power of two apart would push each other out
 * of the cache between the two passes. */
static void pack_columns(packed_run *run, qd_mat m) {
    qd_vec copy[RUN][2], sums[2] = {0}, most[2] = {0};
    for (int64_t p = 0; p < m.rows; p++) {
        qd_prefetch(qd_row(m, p) + PANEL, PANEL);
        for (int64_t v = 0; v < 2; v++)
            add_squares(&sums[v], &most[v], copy[p][v] = QD_VEC(qd_row(m, p) + QD_LANES * v));
    }
    for (int64_t v = 0; v < 2; v++) {
        qd_vec inverses = set_scales(run->scales + QD_LANES * v, sums[v], most[v]);
        for (int64_t p = 0; p < m.rows; p += STEP)
            for (int64_t i = 0; i < QD_LANES; i++)
                run->values[p / 2 + i][v] =
                    rounded(copy[p + i][v], copy[p + QD_LANES + i][v], inverses);
    }
}

static void pack_run(packed_run *run, qd_mat m, bool by_columns) {
    float padded[PANEL * RUN];
    int64_t length = qd_round_up(by_columns ? m.rows : m.cols, STEP);
    qd_mat whole =
        qd_mat_of(padded, QD_F32, by_columns ? length : PANEL, by_columns ? PANEL : length);
    if (m.rows < whole.rows || m.cols < whole.cols) {
        memset(padded, 0, (size_t)length * PANEL * 4);
        for (int64_t i = 0; i < m.rows; i++)
            memcpy(qd_row(whole, i), qd_row(m, i), (size_t)m.cols * 4);
        m = whole;
    }
    (by_columns ? pack_columns : pack_rows)(run, m);
    for (int v = 0; v < 2; v++) {
        words own = {0};
        for (int64_t p = 0; p < length / 2; p += 2)
            own -= PAIR_PRODUCTS(run->values[p][v], run->values[p + 1][v]);
        run->own[v] = own;
    }
}

static void pack_floats(void *to, const qd_operand *operand, qd_piece piece) {
    for (int64_t done = 0; done < piece.depth; done += RUN) {
        qd_piece run = {piece.line, piece.count, piece.first + done,
                        QD_MIN(RUN, piece.depth - done)};
        pack_run((packed_run *)((char *)to + panel_bytes(done)), qd_operand_piece(operand, run),
                 operand->by_columns);
    }
}

__attribute__((noinline)) static void multiply_int16(float c[ROWS][PANEL], const packed_run *a,
                                                     const packed_run *b, int64_t row,
                                                     int64_t count, bool accumulate) {
    multiply_rows(c, a, b, row, count, accumulate, false);
}

static void multiply_floats(const qd_mat *out, const void *left, const void *right, int64_t depth,
                            bool accumulate) {
    qd_mat c = *out;
    _Alignas(64) float tile[PANEL][PANEL];
    if (depth <= 0)
        __builtin_unreachable();
    for (int64_t done = 0, at = 0; done < depth; done += RUN, at += run_bytes(RUN))
        for (int64_t row = 0; row < c.rows; row += ROWS) {
            if (!done)
                prefetch_rows(c, row);
            multiply_int16(tile + row, (const packed_run *)((const char *)left + at),
                           (const packed_run *)((const char *)right + at), row,
                           qd_round_up(QD_MIN(RUN, depth - done), STEP) / 2, done);
        }
    for (int64_t i = 0; i < c.rows; i++)
        qd_put_row(qd_row(c, i), tile[i], c.cols, PANEL, accumulate);
}

const qd_product_format qd_int16_format = {.left = {PANEL, panel_bytes, pack_floats},
                                           .right = {PANEL, panel_bytes, pack_floats},
                                           .slab = (int64_t)4 * RUN,
                                           .panels = 6,
                                           .multiply = multiply_floats};

#ifdef __AVX512VNNI__
/* A slab of codes is one run. They are centred, but a0 and b1 are lifted, since their sum is taken
 * as unsigned. What that adds to a product is a sum over each line alone. */
enum { SLAB = 2048, LIFT = 64 };

static int64_t code_bytes(int64_t depth) {
    return (int64_t)sizeof(packed_run) + qd_round_up(depth, 64) * PANEL;
}

static void pack_codes(void *to, const qd_operand *operand, qd_piece piece) {
    packed_run *run = to;
    const qd_packed *weight = operand->packed;
    int64_t length = qd_round_up(piece.depth, 64), lifted = weight ? 1 : 0;
    int middle = 1 << ((weight ? weight->grid.bits : operand->bits) - 1);
    _Alignas(64) uint8_t codes[QD_LANES][SLAB + 64];
    for (int64_t half = 0; half < 2; half++) {
        for (int64_t i = 0, line = half * QD_LANES; i < QD_LANES; i++, line++) {
            int64_t row = piece.line + QD_MIN(line, piece.count - 1);
            if (weight)
                qd_cpu_unpack_codes(codes[i], weight, row, piece.first, piece.depth);
            else
                memcpy(codes[i], qd_mat_at(operand->m, row, piece.first), (size_t)piece.depth);
            memset(codes[i] + piece.depth, middle, (size_t)(length - piece.depth));
            run->scales[line] = weight ? *qd_row(weight->scales, row) : operand->scales[row];
        }
        __m512i own = {0}, lift = _mm512_set1_epi8(LIFT), zero = _mm512_set1_epi8((char)middle);
        for (int64_t word = 0; word < length / 4; word += QD_LANES) {
            qd_vec square[QD_LANES];
            for (int i = 0; i < QD_LANES; i++)
                square[i] = (qd_vec)_mm512_sub_epi8(_mm512_load_si512(codes[i] + 4 * word), zero);
            put_square(run, word, half, square);
            for (int64_t p = word; p < word + QD_LANES; p += 2) {
                __m512i raised = _mm512_add_epi8((__m512i)run->values[p + lifted][half], lift);
                run->values[p + lifted][half] = (words)raised;
                own = _mm512_dpbusd_epi32(own, _mm512_add_epi8(raised, lift),
                                          (__m512i)run->values[p + 1 - lifted][half]);
            }
        }
        run->own[half] = -(words)own;
    }
}

static void multiply_codes(const qd_mat *out, const void *left, const void *right, int64_t depth,
                           bool accumulate) {
    qd_mat c = *out;
    for (int64_t row = 0; row < c.rows; row += ROWS) {
        _Alignas(64) float tile[ROWS][PANEL];
        prefetch_rows(c, row);
        multiply_rows(tile, left, right, row, qd_round_up(depth, 64) / 4, false, true);
        for (int64_t i = row; i < QD_MIN(row + ROWS, c.rows); i++)
            qd_put_row(qd_row(c, i), tile[i - row], c.cols, PANEL, accumulate);
    }
}

const qd_product_format qd_int7_format = {.left = {PANEL, code_bytes, pack_codes},
                                          .right = {PANEL, code_bytes, pack_codes},
                                          .slab = SLAB,
                                          .panels = 8,
                                          .multiply = multiply_codes};
#endif
