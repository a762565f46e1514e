/* Small products through oneDNN. */
#include "kernels/cpu/onednn.h"
#include "kernels/cpu/tile.h"

static qd_tile tile_of(const float *data, qd_mat m, int form) {
    qd_type usual = QD_TILE_TYPE;
    return (qd_tile){data, form & QD_TURNED ? m.cols : m.rows, form & QD_TURNED ? m.rows : m.cols,
                     form & QD_PRECISE ? QD_F32 : usual};
}

qd_tile qd_tile_left(float *space, qd_mat m, int form) {
    qd_tile tile = tile_of(space, m, form);
    if (tile.type == QD_F32 && !(form & QD_TURNED) && m.stride == m.cols)
        return tile_of(m.data, m, form);
    qd_pack_left(space, m, form & QD_TURNED, tile.type, qd_words_of(tile.type, tile.cols));
    return tile;
}

qd_tile qd_tile_right(float *space, qd_mat m, int form) {
    qd_tile tile = tile_of(space, m, form);
    qd_pack_right(space, m, !(form & QD_TURNED), tile.type, qd_words_of(tile.type, tile.rows),
                  qd_pad(tile.cols));
    return tile;
}

void qd_tile_multiply(float *c, qd_tile a, qd_tile b, bool accumulate) {
    qd_onednn_multiply(c, a.data, b.data,
                       (qd_block_shape){a.type, (int32_t)a.rows, (int32_t)qd_pad(b.cols),
                                        qd_words_of(a.type, a.cols), accumulate});
}
