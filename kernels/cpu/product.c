#include "kernels/cpu/product.h"

#include <omp.h>

#include "kernels/cpu/vector.h"

enum {
    BAND = 4608,       /* lines of each side that are packed at once: whole pieces in any format */
    BAND_DEPTH = 4096, /* whole slabs in any format */
    TASK_ROWS = 768,
};

/* Some lines of one side, packed: for each piece's worth of lines, its slabs in order. */
typedef struct {
    const qd_side *side;
    const qd_operand *operand;
    qd_piece part; /* of the operand */
    char *data;
    int64_t line_step, slab_step; /* bytes from one piece to the next */
} band;

int64_t qd_side_bytes(const qd_product_format *format, const qd_side *side, int64_t lines,
                      int64_t depth) {
    int64_t rest = depth % format->slab;
    return qd_ceil_div(lines, side->lines) *
           (depth / format->slab * side->bytes(format->slab) + (rest ? side->bytes(rest) : 0));
}

static band band_of(const qd_product_format *format, const qd_side *side, const qd_operand *operand,
                    qd_piece part, void *data) {
    return (band){side,
                  operand,
                  part,
                  data,
                  qd_side_bytes(format, side, 1, part.depth),
                  side->bytes(format->slab)};
}

/* Inside a parallel region. Each thread reads the source in about the order that it is stored. */
static void pack(const qd_product_format *format, const band *b) {
    int64_t lines = b->side->lines, groups = qd_ceil_div(b->part.count, lines);
    int64_t slabs = qd_ceil_div(b->part.depth, format->slab);
#pragma omp for nowait
    for (int64_t i = 0; i < groups * slabs; i++) {
        int64_t group = b->operand->by_columns ? i % groups : i / slabs;
        int64_t slab = b->operand->by_columns ? i / groups : i % slabs;
        int64_t line = group * lines, first = slab * format->slab;
        b->side->pack(b->data + group * b->line_step + slab * b->slab_step, b->operand,
                      (qd_piece){b->part.line + line, QD_MIN(lines, b->part.count - line),
                                 b->part.first + first,
                                 QD_MIN(format->slab, b->part.depth - first)});
    }
}

void qd_cpu_pack_right(void *out, const qd_product_format *format, const qd_operand *right,
                       int64_t lines, int64_t depth) {
    band b = band_of(format, &format->right, right, (qd_piece){0, lines, 0, depth}, out);
#pragma omp parallel
    pack(format, &b);
}

/* `c` is the bands' own block, and the task's part of it starts at `top` and `left`. */
static void run_task(const qd_product_format *format, qd_mat c, const band *a, const band *b,
                     int64_t top, int64_t left, int64_t width, int flags) {
    int64_t rows = a->side->lines, cols = b->side->lines, depth = a->part.depth;
    for (int64_t slab = 0, done = 0; done < depth; slab++, done += format->slab)
        for (int64_t i = top, row = top / rows; i < QD_MIN(top + TASK_ROWS, c.rows);
             i += rows, row++)
            for (int64_t j = left, col = left / cols; j < QD_MIN(left + width, c.cols);
                 j += cols, col++) {
                if (flags & QD_UPPER && b->part.line + j + cols <= a->part.line + i)
                    continue;
                qd_mat tile = qd_mat_block(c, i, j, rows, cols);
                format->multiply(&tile, a->data + row * a->line_step + slab * a->slab_step,
                                 b->data + col * b->line_step + slab * b->slab_step,
                                 QD_MIN(format->slab, depth - done),
                                 flags & QD_ACCUMULATE || a->part.first + done);
            }
}

/* Narrower than the cache allows, where threads would otherwise have only a few tasks each. */
static int64_t task_width(const qd_product_format *format, qd_mat c) {
    int64_t panels = qd_ceil_div(c.cols, format->right.lines) * qd_ceil_div(c.rows, TASK_ROWS);
    int64_t share = qd_ceil_div(panels, 12 * (int64_t)omp_get_max_threads());
    return format->right.lines * QD_MIN(share, format->panels);
}

/* As the two sides of a Hessian do. */
static bool packs_alike(const band *a, const band *b) {
    const qd_operand *x = a->operand, *y = b->operand;
    return a->side->pack == b->side->pack && x->m.data == y->m.data && x->m.stride == y->m.stride &&
           x->by_columns == y->by_columns && memcmp(&a->part, &b->part, sizeof a->part) == 0;
}

static void multiply_bands(const qd_product_format *format, qd_mat c, band a, band b, int flags) {
    int64_t a_bytes = qd_side_bytes(format, a.side, c.rows, a.part.depth);
    int64_t b_bytes =
        b.data || packs_alike(&a, &b) ? 0 : qd_side_bytes(format, b.side, c.cols, b.part.depth);
    a.data = (char *)qd_cpu_shared_scratch((a_bytes + b_bytes) / 4);
    b.data = b.data ? b.data : b_bytes ? a.data + a_bytes : a.data;
    int64_t width = task_width(format, c);
#pragma omp parallel if (QD_MAX(c.rows, 16) * c.cols * a.part.depth > 1 << 20)
    {
        pack(format, &a);
        if (b_bytes)
            pack(format, &b);
#pragma omp barrier
#pragma omp for collapse(2) schedule(dynamic) nowait
        for (int64_t top = 0; top < c.rows; top += TASK_ROWS)
            for (int64_t left = 0; left < c.cols; left += width)
                run_task(format, c, &a, &b, top, left, width, flags);
    }
}

void qd_cpu_product(const qd_product_format *format, qd_mat c, const qd_operand *left,
                    const qd_operand *right, int64_t depth, int flags) {
    for (int64_t i = 0; i < c.rows; i += BAND)
        for (int64_t j = flags & QD_UPPER ? i : 0; j < c.cols; j += BAND)
            for (int64_t done = 0; done < depth; done += BAND_DEPTH) {
                qd_mat block = qd_mat_block(c, i, j, BAND, BAND);
                int64_t rest = QD_MIN(BAND_DEPTH, depth - done);
                band a = band_of(format, &format->left, left, (qd_piece){i, block.rows, done, rest},
                                 NULL);
                band b = band_of(format, &format->right, right,
                                 (qd_piece){j, block.cols, done, rest}, NULL);
                if (right->prepacked) {
                    b.line_step = qd_side_bytes(format, b.side, 1, depth);
                    b.data = (char *)right->prepacked + j / b.side->lines * b.line_step +
                             done / format->slab * b.slab_step;
                }
                multiply_bands(format, block, a, b, flags);
            }
}
