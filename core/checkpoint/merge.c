#include "core/checkpoint/merge.h"

#include "core/base/memory.h"
#include "core/device/turns.h"

enum { PIECE = 1 << 20 }; /* values that are merged at once */

static int64_t row_of(qd_rows rows, int64_t i) {
    return rows.list ? rows.list[i] : rows.first + i;
}

/* On the host. The caller frees them. */
static float *values_of(qd_lora_factor factor, qd_rows rows, int64_t count, int64_t cols) {
    float *values = QD_NEW(float, count *cols);
    qd_type type = QD_F32;
    if (factor.tensor)
        qd_tensor_type(factor.tensor, &type);
    for (int64_t i = 0; i < count; i++)
        for (int64_t j = 0; j < cols; j++) {
            int64_t at = factor.first + row_of(rows, i) * factor.down + j * factor.across;
            union { /* a file's bytes need not be aligned */
                float whole;
                uint16_t half;
            } value = {1};
            if (factor.tensor && type == QD_F32)
                memcpy(&value.whole, (const char *)factor.tensor->bytes + 4 * at, 4);
            else if (factor.tensor)
                memcpy(&value.half, (const char *)factor.tensor->bytes + 2 * at, 2);
            values[i * cols + j] = type == QD_F32    ? value.whole
                                   : type == QD_BF16 ? qd_bf16_widen(value.half)
                                                     : qd_f16_widen(value.half);
        }
    return values;
}

/* In scratch. */
static qd_mat upload(qd_device *device, qd_lora_factor factor, qd_rows rows, int64_t count,
                     int64_t cols) {
    QD_AUTOFREE float *values = device->count ? NULL : values_of(factor, rows, count, cols);
    qd_mat m = qd_scratch(device, QD_F32, count, cols);
    device->ops->upload(m, values, QD_F32);
    return m;
}

/* In fp32. Where matmul takes less, each row is a mix of right's rows. */
static qd_mat product(qd_device *device, qd_mat left, qd_mat right) {
    qd_mat out = qd_scratch(device, QD_F32, left.rows, right.cols);
    if (device->work == QD_F32) {
        device->ops->matmul(out, left, right, 0);
        return out;
    }
    int64_t count = left.rows * left.cols;
    QD_AUTOFREE int32_t *order = QD_NEW(int32_t, count);
    for (int64_t i = 0; i < count; i++)
        order[i] = (int32_t)(i % left.cols);
    device->ops->mix(out, right, qd_arena_copy(&device->scratch, order, (size_t)count * 4),
                     left.data, (int32_t)left.cols, false);
    return out;
}

/* out (real) = in, rounded to `type`. It may be `in`. */
static void round_into(qd_device *device, qd_mat out, qd_mat in, qd_type type) {
    if (type == QD_F32 || type == out.type) {
        if (out.data != in.data)
            device->ops->copy(out, in);
        return;
    }
    QD_AUTOFREE uint16_t *halves = QD_NEW(uint16_t, in.rows * in.cols);
    device->ops->download(halves, type, in);
    device->ops->upload(out, halves, type);
}

static qd_mat transposed(qd_device *device, qd_mat m) {
    qd_mat out = qd_scratch(device, QD_F32, m.cols, m.rows);
    device->ops->transpose(out, m);
    return out;
}

static void add_squares(qd_device *device, double *sums, qd_mat m) {
    float *dots = qd_scratch(device, QD_F32, 1, m.rows).data;
    QD_AUTOFREE float *found = QD_NEW(float, m.rows);
    device->ops->row_dots(dots, m, m);
    qd_device_read(device, found, dots, (size_t)m.rows * 4);
    for (int64_t i = 0; i < m.rows; i++)
        sums[i] += found[i];
}

/* In scratch: the rows of `m`, whose lengths squared are given, with the update's lengths. */
static qd_mat stretched(qd_device *device, qd_mat m, const double *squares, const qd_update *u,
                        qd_rows rows) {
    QD_AUTOFREE float *factors =
        values_of((qd_lora_factor){device->count ? NULL : u->lengths, .down = 1}, rows, m.rows, 1);
    for (int64_t i = 0; i < m.rows; i++)
        factors[i] /= (float)sqrt(squares[i]);
    qd_mat out = qd_scratch(device, QD_F32, m.rows, m.cols);
    device->ops->mix(out, m, NULL, qd_arena_copy(&device->scratch, factors, (size_t)m.rows * 4), 1,
                     false);
    return out;
}

/* One read of a merged tensor. */
typedef struct {
    qd_device *device;
    qd_merge *merge;
    qd_type type;
    int64_t cols, piece;
    qd_mat rights[2];
} reading;

/* In scratch. A saved module is rounded as it is loaded. */
static qd_mat read_start(const reading *r, qd_rows rows, int64_t count) {
    qd_mat m = qd_scratch(r->device, QD_F32, count, r->cols);
    qd_tensor_read(&r->merge->start, r->device, m, rows, true);
    if (strcmp(r->merge->start.dtype, qd_type_name(r->type)) != 0)
        round_into(r->device, m, m, r->type);
    return m;
}

static void add_product(const reading *r, int index, qd_mat m, qd_rows rows) {
    qd_device *device = r->device;
    const qd_update *u = &r->merge->updates[index];
    qd_mat delta =
        product(device, upload(device, u->left, rows, m.rows, u->rank), r->rights[index]);
    if (!u->rounded) {
        device->ops->add(m, delta, u->scale);
        return;
    }
    qd_mat scaled = qd_scratch(device, QD_F32, m.rows, m.cols);
    device->ops->zero(scaled);
    device->ops->add(scaled, delta, u->scale);
    round_into(device, scaled, scaled, r->type);
    device->ops->add(m, scaled, 1);
}

static void measure_columns(const reading *r) {
    qd_update *u = r->merge->updates;
    int64_t count = r->merge->start.shape[0];
    u->column_squares = QD_NEW(double, r->cols);
    for (qd_rows rows = {0}; rows.first < count; rows.first += r->piece) {
        qd_mark mark = qd_scratch_mark(r->device);
        qd_mat m = read_start(r, rows, QD_MIN(r->piece, count - rows.first));
        add_product(r, 0, m, rows);
        add_squares(r->device, u->column_squares, transposed(r->device, m));
        qd_scratch_rewind(r->device, mark);
    }
}

/* Gives `m`, changed, or else a matrix in scratch. */
static qd_mat updated(const reading *r, int index, qd_mat m, qd_rows rows) {
    qd_device *device = r->device;
    const qd_update *u = &r->merge->updates[index];
    if (u->new_rows) {
        for (int64_t i = 0; i < m.rows; i++)
            if (u->places[row_of(rows, i)] >= 0)
                qd_tensor_read(u->new_rows, device, qd_mat_rows(m, i, 1),
                               (qd_rows){u->places[row_of(rows, i)]}, true);
        return m;
    }
    add_product(r, index, m, rows);
    if (!u->lengths)
        return m;
    if (u->by_column) {
        device->ops->transpose(
            m, stretched(device, transposed(device, m), u->column_squares, u, (qd_rows){0}));
        return m;
    }
    QD_AUTOFREE double *squares = QD_NEW(double, m.rows);
    add_squares(device, squares, m);
    return stretched(device, m, squares, u, rows);
}

static void evict(const qd_tensor *tensor) {
    if (tensor)
        qd_mapping_evict(tensor->bytes, tensor->size);
}

void qd_merge_read(const qd_tensor *tensor, qd_device *device, qd_mat into, qd_rows rows) {
    qd_merge *merge = tensor->merge;
    reading r = {device, merge, .cols = into.cols, .piece = QD_MAX(PIECE / into.cols, 1)};
    qd_tensor_type(tensor, &r.type);
    qd_mark start = qd_scratch_mark(device);
    for (int i = 0; i < merge->count; i++)
        if (!merge->updates[i].new_rows)
            r.rights[i] = upload(device, merge->updates[i].right, (qd_rows){0},
                                 merge->updates[i].rank, r.cols);
    if (merge->updates->by_column && !merge->updates->column_squares)
        measure_columns(&r);
    qd_turns turns = {0};
    for (int64_t done = 0; done < into.rows; done += r.piece)
        QD_TURN (device, &turns, QD_MIN(r.piece, into.rows - done)) {
            qd_mark mark = qd_scratch_mark(device);
            qd_rows some =
                rows.list ? (qd_rows){.list = rows.list + done} : (qd_rows){rows.first + done};
            qd_mat m = read_start(&r, some, QD_MIN(r.piece, into.rows - done));
            for (int i = 0; i < merge->count; i++) {
                if (i)
                    round_into(device, m, m, r.type);
                m = updated(&r, i, m, some);
            }
            round_into(device, qd_mat_rows(into, done, m.rows), m, r.type);
            qd_scratch_rewind(device, mark);
        }
    qd_scratch_rewind(device, start);
    for (int i = 0; i < merge->count; i++) {
        evict(merge->updates[i].left.tensor);
        evict(merge->updates[i].right.tensor);
    }
}

void qd_merge_free(qd_merge *merge) {
    for (int i = 0; i < merge->count; i++) {
        free(merge->updates[i].column_squares);
        free(merge->updates[i].places);
    }
    free(merge);
}
