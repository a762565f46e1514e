/* Packing for oneDNN. What has to be transposed goes in squares of 16 lines by 16 words. */
#include "kernels/cpu/onednn.h"
#include "kernels/cpu/vector.h"

QD_INLINE __mmask16 first_lanes(int64_t count) {
    return (__mmask16)((1U << QD_MIN(QD_MAX(count, 0), 16)) - 1);
}

/* Outside the matrix is 0. A `whole` square lies inside it. */
QD_INLINE qd_vec load(qd_mat m, int64_t row, int64_t col, bool whole) {
    const float *x = qd_row(m, row) + col;
    if (whole)
        return QD_VEC(x);
    return _mm512_maskz_loadu_ps(row < m.rows ? first_lanes(m.cols - col) : 0, x);
}

/* 16 words of one row. */
QD_INLINE qd_vec load_along(qd_mat m, int64_t row, int64_t word, bool narrow, bool whole) {
#ifdef __AVX512BF16__
    if (narrow)
        return (qd_vec)_mm512_cvtne2ps_pbh(load(m, row, 2 * word + 16, whole),
                                           load(m, row, 2 * word, whole));
#endif
    (void)narrow;
    return load(m, row, word, whole);
}

/* One word of each of 16 columns. */
QD_INLINE qd_vec load_across(qd_mat m, int64_t col, int64_t word, bool narrow, bool whole) {
#ifdef __AVX512BF16__
    static const uint16_t zip[32] = {QD_ZIP_8(0), QD_ZIP_8(4), QD_ZIP_8(8), QD_ZIP_8(12)};
    if (narrow)
        return (qd_vec)_mm512_permutexvar_epi16(
            _mm512_loadu_si512(zip), (__m512i)_mm512_cvtne2ps_pbh(load(m, 2 * word + 1, col, whole),
                                                                  load(m, 2 * word, col, whole)));
#endif
    (void)narrow;
    return load(m, word, col, whole);
}

/* Writes up to 16 vectors, `step` apart: a line each, or a word each for the `right` side. */
QD_INLINE void turn_square(float *to, int64_t step, int64_t count, __mmask16 lanes, qd_mat m,
                           int64_t line, int64_t word, bool right, bool narrow, bool whole) {
    qd_vec square[16];
#pragma GCC unroll 16
    for (int i = 0; i < 16; i++)
        square[i] = right ? load_along(m, line + i, word, narrow, whole)
                          : load_across(m, line, word + i, narrow, whole);
    qd_vec_transpose(square);
#pragma GCC unroll 16
    for (int i = 0; i < 16; i++)
        if (whole)
            QD_VEC(to + i * step) = square[i];
        else if (i < count)
            _mm512_mask_storeu_ps(to + i * step, lanes, square[i]);
}

/* How many words of so many values are whole. */
QD_INLINE int64_t whole_words(int64_t depth, bool narrow) {
    return narrow ? depth / 2 : depth;
}

QD_INLINE void left_of_rows(float *to, qd_mat m, int64_t words, bool narrow) {
    int64_t whole = whole_words(m.cols, narrow) / 16 * 16;
    for (int64_t i = 0; i < m.rows; i++, to += words) {
        for (int64_t word = 0; word < whole; word += 16)
            QD_VEC(to + word) = load_along(m, i, word, narrow, true);
        for (int64_t word = whole; word < words; word += 16)
            _mm512_mask_storeu_ps(to + word, first_lanes(words - word),
                                  load_along(m, i, word, narrow, false));
    }
}

QD_INLINE void left_of_columns(float *to, qd_mat m, int64_t words, bool narrow) {
    for (int64_t word = 0; word < words; word += 16)
        for (int64_t line = 0; line < m.cols; line += 16)
            if (line + 16 <= m.cols && word + 16 <= whole_words(m.rows, narrow))
                turn_square(to + line * words + word, words, 16, 0, m, line, word, false, narrow,
                            true);
            else
                turn_square(to + line * words + word, words, m.cols - line,
                            first_lanes(words - word), m, line, word, false, narrow, false);
}

/* Both make one panel. */
QD_INLINE void right_of_columns(float *to, qd_mat m, int64_t words, int64_t width, bool narrow) {
    int64_t whole = m.cols == width ? whole_words(m.rows, narrow) : 0;
    for (int64_t word = 0; word < whole; word++)
        for (int64_t line = 0; line < width; line += 16)
            QD_VEC(to + word * width + line) = load_across(m, line, word, narrow, true);
    for (int64_t word = whole; word < words; word++)
        for (int64_t line = 0; line < width; line += 16)
            QD_VEC(to + word * width + line) = load_across(m, line, word, narrow, false);
}

QD_INLINE void right_of_rows(float *to, qd_mat m, int64_t words, int64_t width, bool narrow) {
    for (int64_t line = 0; line < width; line += 16)
        for (int64_t word = 0; word < words; word += 16)
            if (line + 16 <= m.rows && word + 16 <= whole_words(m.cols, narrow))
                turn_square(to + word * width + line, width, 16, 0, m, line, word, true, narrow,
                            true);
            else
                turn_square(to + word * width + line, width, 16, 0xFFFF, m, line, word, true,
                            narrow, false);
}

QD_INLINE void pack_left(float *to, qd_mat m, bool by_columns, int64_t words, bool narrow) {
    if (by_columns)
        left_of_columns(to, m, words, narrow);
    else
        left_of_rows(to, m, words, narrow);
}

QD_INLINE void pack_right(float *to, qd_mat m, bool by_columns, int64_t words, int64_t cols,
                          bool narrow) {
    int64_t width = qd_panel_width(cols);
    for (int64_t first = 0; first < cols; first += width, to += width * qd_pad(words))
        if (by_columns)
            right_of_columns(to, qd_mat_block(m, 0, first, m.rows, width), words, width, narrow);
        else
            right_of_rows(to, qd_mat_block(m, first, 0, width, m.cols), words, width, narrow);
}

/* Each branch is compiled for its own type. */
void qd_pack_left(void *to, qd_mat m, bool by_columns, qd_type type, int64_t words) {
    if (type == QD_BF16)
        pack_left(to, m, by_columns, words, true);
    else
        pack_left(to, m, by_columns, words, false);
}

void qd_pack_right(void *to, qd_mat m, bool by_columns, qd_type type, int64_t words, int64_t cols) {
    if (type == QD_BF16)
        pack_right(to, m, by_columns, words, cols, true);
    else
        pack_right(to, m, by_columns, words, cols, false);
}
