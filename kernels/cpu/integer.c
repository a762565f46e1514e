/* Products of codes, summed in integers.
 *
 * AVX2 multiplies unsigned by signed bytes and adds neighbours into 16 bits. Weights are the
 * unsigned side, as their raw codes; their zero is taken out afterwards, through the sum of each
 * activation row. Narrow codes can add up in 16 bits for many steps before they are widened.
 * 8-bit weights go as two 4-bit planes. */
#include "kernels/cpu/cpu.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

enum {
    ROWS = 6,   /* activation rows in registers */
    PANEL = 16, /* weight rows in registers; a panel is [quad][PANEL][4 codes] */
    TASK_ROWS = 64 * ROWS,
    TASK_PANELS = 8,
};

/* sums = multiple * x panel^T over `quads`, which are too few to overflow 16 bits; or +=. On its
 * own, and with the addition spelled out, GCC keeps all twelve partial sums in registers. */
__attribute__((noinline)) static void add_products(int32_t sums[ROWS][PANEL], const int8_t *x,
                                                   int64_t x_stride, const uint8_t *panel,
                                                   int64_t quads, int16_t multiple,
                                                   bool accumulate) {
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
            _mm256_storeu_si256(sum, accumulate ? _mm256_add_epi32(_mm256_loadu_si256(sum), wide)
                                                : wide);
        }
#else
    if (!accumulate)
        memset(sums, 0, sizeof(int32_t[ROWS][PANEL]));
    for (int64_t k = 0; k < 4 * quads; k++)
        for (int r = 0; r < ROWS; r++)
            for (int j = 0; j < PANEL; j++)
                sums[r][j] +=
                    multiple * x[r * x_stride + k] * panel[(k / 4 * PANEL + j) * 4 + k % 4];
#endif
}

typedef struct {
    qd_mat out;
    const int8_t *x; /* signed codes, padded with zeros to whole tiles of 4 * quads bytes a row */
    const int32_t *x_sums;
    const float *x_scales;
    qd_packed weight;
    int64_t quads, safe_quads, planes;
    bool accumulate;
} integer_product;

/* Fills one panel per plane from the weight's rows `first` on. */
static void load_panel(uint8_t *panel, uint8_t *codes, const integer_product *p, int64_t first) {
    memset(codes, 0, (size_t)p->quads * 4);
    const int64_t quads = p->quads, planes = p->planes;
    for (int64_t j = 0; j < PANEL; j++) {
        if (first + j < p->out.cols)
            qd_cpu_unpack_row(codes, p->weight, first + j);
        for (int64_t plane = 0; plane < planes; plane++)
            for (int64_t quad = 0; quad < quads; quad++) {
                uint32_t four;
                memcpy(&four, codes + 4 * quad, sizeof four);
                four = four >> 4 * plane & 0x0F0F0F0FU;
                memcpy(panel + ((plane * quads + quad) * PANEL + j) * 4, &four, sizeof four);
            }
    }
}

QD_INLINE void store_tile(const integer_product *p, int32_t sums[ROWS][PANEL], const float *scales,
                          int64_t row, int64_t column, int64_t width) {
    for (int64_t r = 0; r < QD_MIN(ROWS, p->out.rows - row); r++) {
        float *out = qd_row(p->out, row + r) + column, x_scale = p->x_scales[row + r];
        int32_t offset = p->x_sums[row + r] * (1 << (p->weight.grid.bits - 1));
        float values[PANEL];
        for (int64_t j = 0; j < width; j++)
            values[j] = (float)(sums[r][j] - offset) * (x_scale * scales[j]);
        if (p->accumulate)
            for (int64_t j = 0; j < width; j++)
                values[j] += out[j];
        memcpy(out, values, (size_t)width * 4);
    }
}

static void multiply_tile(int32_t sums[ROWS][PANEL], const integer_product *p, const uint8_t *panel,
                          const float *scales, int64_t row, int64_t column) {
    for (int64_t plane = 0; plane < p->planes; plane++)
        for (int64_t quad = 0; quad < p->quads; quad += p->safe_quads)
            add_products(sums, p->x + (row * p->quads + quad) * 4, p->quads * 4,
                         panel + (plane * p->quads + quad) * PANEL * 4,
                         QD_MIN(p->safe_quads, p->quads - quad), plane ? 16 : 1, plane || quad);
    if (column + PANEL <= p->out.cols)
        store_tile(p, sums, scales, row, column, PANEL);
    else
        store_tile(p, sums, scales, row, column, p->out.cols - column);
}

static void multiply_task(const integer_product *p, int64_t first_row, int64_t first_column) {
    int64_t panel_bytes = p->planes * p->quads * PANEL * 4;
    int64_t width = QD_MIN((int64_t)TASK_PANELS * PANEL, p->out.cols - first_column);
    uint8_t *panels = (uint8_t *)qd_cpu_scratch(TASK_PANELS * panel_bytes / 4 + p->quads);
    float scales[TASK_PANELS * PANEL] = {0};
    int32_t sums[ROWS][PANEL] = {0};
    for (int64_t j = 0; j < width; j++)
        scales[j] = *qd_row(p->weight.scales, first_column + j);
    for (int64_t j = 0; j < width; j += PANEL)
        load_panel(panels + j / PANEL * panel_bytes, panels + TASK_PANELS * panel_bytes, p,
                   first_column + j);
    for (int64_t row = first_row; row < QD_MIN(first_row + TASK_ROWS, p->out.rows); row += ROWS)
        for (int64_t j = 0; j < width; j += PANEL)
            multiply_tile(sums, p, panels + j / PANEL * panel_bytes, scales + j, row,
                          first_column + j);
}

void qd_cpu_matmul_integer(qd_mat out, qd_mat codes, const float *scales, int bits,
                           qd_packed weight, bool accumulate) {
    int64_t quads = qd_ceil_div(codes.cols, 4), rows = qd_ceil_div(codes.rows, ROWS) * ROWS;
    int32_t *x_sums = (int32_t *)(void *)qd_cpu_shared_scratch(rows * (quads + 1));
    int8_t *x = (int8_t *)(x_sums + rows);
    int middle = 1 << (bits - 1);
    QD_PARALLEL_ROWS(codes)
    for (int64_t i = 0; i < rows; i++) {
        int8_t *restrict to = x + i * quads * 4;
        const uint8_t *from = qd_mat_at(codes, i, 0);
        int64_t count = i < codes.rows ? codes.cols : 0;
        int32_t sum = 0;
        for (int64_t k = 0; k < count; k++) {
            to[k] = (int8_t)(from[k] - middle);
            sum += to[k];
        }
        memset(to + count, 0, (size_t)(quads * 4 - count));
        x_sums[i] = sum;
    }
    integer_product product = {out,
                               x,
                               x_sums,
                               scales,
                               weight,
                               quads,
                               INT16_MAX / (2 * 15 * middle),
                               weight.grid.bits > 4 ? 2 : 1,
                               accumulate};
#pragma omp parallel for collapse(2) schedule(dynamic)
    for (int64_t row = 0; row < out.rows; row += TASK_ROWS)
        for (int64_t column = 0; column < out.cols; column += (int64_t)TASK_PANELS * PANEL)
            multiply_task(&product, row, column);
}
