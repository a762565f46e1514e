#include "core/estimate/timing.h"

#include "core/base/clock.h"
#include "core/base/memory.h"
#include "kernels/math/pack.h"
#include "kernels/math/random.h"

enum { SEQUENCE = 256, FEW_ROWS = 4, GROUP = 128, MOST_ROUNDS = 5 };

/* Made-up operands. No task spoils what another reads. */
typedef struct {
    qd_mat x, pairs, weight, outputs[4]; /* work */
    qd_mat values, results, hessian, factors;
    qd_quantized rounded;
    qd_packed packed, per_row;
    qd_transform transform, gradient;
    qd_attention attention;
    const uint16_t *noise;
    int32_t *orders, *zeros; /* the second has room for a qd_choice in each row */
    float *ones, *spare;
} operands;

static const qd_grid per_token = {.bits = 4, .symmetric = true},
                     grouped = {.bits = 4, .group = GROUP, .symmetric = true};

static void perform(const qd_ops *ops, qd_task task, const operands *o, int approximate) {
    qd_mat out = o->outputs[0],
           sums = qd_mat_cols(o->results, 0, o->x.cols / o->attention.head_dim);
    qd_quantizer rounding = {.grid = per_token}, turning = {.transform = o->transform};
    switch (task) {
    case QD_TRANSFER:
        return ops->upload(out, o->noise, QD_BF16);
    case QD_ELEMENTWISE:
        return ops->add(o->results, o->values, 1);
    case QD_NORMALIZE:
        return ops->norm(out, o->values, o->ones, out.cols, 1e-5F);
    case QD_GATE_VALUES:
        return ops->glu(out, o->pairs, (qd_activation)0);
    case QD_PRODUCT:
        return ops->matmul(out, o->x, o->weight, QD_TRANSPOSE_B | approximate);
    case QD_READ_FACTOR:
        return ops->matmul(qd_mat_rows(out, 0, FEW_ROWS), qd_mat_rows(o->x, 0, FEW_ROWS), o->weight,
                           QD_TRANSPOSE_B | approximate);
    case QD_GRAM:
        return ops->matmul(o->hessian, o->x, o->x, QD_TRANSPOSE_A | QD_UPPER | approximate);
    case QD_INTEGER_PRODUCT:
        return ops->matmul_integer(out, o->rounded.codes, o->ones, 4, o->per_row, false);
    case QD_ATTEND:
        return ops->attend(o->outputs[3], sums, o->attention);
    case QD_ATTEND_BACKWARD:
        return ops->attend_backward(out, o->outputs[1], o->outputs[2], o->x, o->outputs[3], sums,
                                    o->attention);
    case QD_ROUND:
        return ops->quantize((qd_quantized){.values = out}, o->x, rounding);
    case QD_ROUND_BACKWARD:
        return ops->quantize_backward(out, (qd_transform){0}, NULL, o->x, o->x, rounding);
    case QD_TRANSFORM:
        return ops->quantize((qd_quantized){.values = out}, o->x, turning);
    case QD_TRANSFORM_BACKWARD:
        return ops->quantize_backward(out, o->gradient, NULL, o->x, o->x, turning);
    case QD_INVERT:
        return ops->invert(&o->gradient, &o->transform, 1);
    case QD_SEARCH:
        return ops->search(o->rounded, qd_mat_rows(o->values, 0, GROUP), grouped, (qd_mat){0});
    case QD_PACK:
        return ops->pack(o->packed.words, o->rounded.codes, 4);
    case QD_UNPACK:
        return ops->unpack(out, o->packed);
    case QD_FACTORIZE:
        ops->arrange(o->factors, o->hessian, o->orders, o->ones);
        return ops->cholesky((int32_t *)o->spare, o->factors);
    case QD_ROUND_COLUMNS:
        return ops->round_columns(o->rounded, o->values, grouped,
                                  (qd_factored){.factors = o->factors, .orders = o->orders});
    case QD_CHOOSE:
        return ops->choose((qd_choice *)o->spare, o->values, (qd_draw *)o->zeros, 0);
    case QD_COMPARE:
        return ops->compare(qd_mat_of(o->spare, QD_F32, out.rows, 2), o->values, o->values);
    case QD_TASKS:
        break;
    }
}

static qd_mat filled(qd_device *device, const uint16_t *noise, qd_type type, int64_t rows,
                     int64_t cols) {
    qd_mat m = qd_scratch(device, type, rows, cols);
    device->ops->upload(m, noise, QD_BF16);
    return m;
}

static qd_transform transform_of(qd_device *device, const uint16_t *noise, int32_t width) {
    int32_t a = 1;
    while (4 * a * a <= width)
        a *= 2;
    return (qd_transform){.left = filled(device, noise, QD_F32, a, a).data,
                          .right = filled(device, noise, QD_F32, width / a, width / a).data,
                          .a = a,
                          .c = width / a};
}

static operands operands_of(qd_device *device, const uint16_t *noise, int32_t rows, int32_t width) {
    qd_arena *scratch = &device->scratch;
    operands o = {.noise = noise};
    o.x = filled(device, noise, device->work, rows, width);
    o.pairs = filled(device, noise, device->work, rows, 2 * (int64_t)width);
    o.weight = filled(device, noise, device->work, width, width);
    for (size_t i = 0; i < QD_COUNT(o.outputs); i++)
        o.outputs[i] = filled(device, noise, device->work, rows, width);
    o.values = filled(device, noise, QD_F32, rows, width);
    o.results = filled(device, noise, QD_F32, rows, width);
    o.hessian = filled(device, noise, QD_F32, width, width);
    o.factors = filled(device, noise, QD_F32, width, width);
    o.transform = transform_of(device, noise, width);
    o.gradient = transform_of(device, noise, width);
    o.zeros = (int32_t *)qd_arena_floats(scratch, 8 * (int64_t)rows);
    o.spare = qd_arena_floats(scratch, 8 * (int64_t)rows);
    o.ones = qd_arena_floats(scratch, rows);
    qd_add_constant(device, qd_vector(o.ones, rows), 1);

    o.rounded = (qd_quantized){.codes = qd_scratch(device, QD_U8, rows, width),
                               .scales = qd_scratch(device, QD_F32, rows, width / GROUP)};
    o.packed = (qd_packed){.words = qd_scratch(device, QD_I32, rows, qd_packed_words(width, 4)),
                           .scales = o.rounded.scales,
                           .grid = grouped,
                           .cols = width};
    device->ops->quantize(o.rounded, o.values, (qd_quantizer){.grid = grouped});
    device->ops->pack(o.packed.words, o.rounded.codes, 4);
    o.per_row = (qd_packed){.words = qd_mat_rows(o.packed.words, 0, width),
                            .scales = qd_mat_of(o.ones, QD_F32, width, 1),
                            .grid = per_token,
                            .cols = width};

    int32_t count = rows / SEQUENCE;
    QD_AUTOFREE int32_t *orders = QD_NEW(int32_t, width);
    QD_AUTOFREE qd_span *spans = QD_NEW(qd_span, count);
    for (int32_t i = 0; i < width; i++)
        orders[i] = i;
    for (int32_t i = 0; i < count; i++)
        spans[i] = (qd_span){i * SEQUENCE, SEQUENCE, i * SEQUENCE, SEQUENCE};
    o.orders = qd_arena_copy(scratch, orders, (size_t)width * 4);
    o.attention = (qd_attention){.q = o.x,
                                 .k = o.x,
                                 .v = o.x,
                                 .spans = qd_arena_copy(scratch, spans, count * sizeof *spans),
                                 .span_count = count,
                                 .most_queries = SEQUENCE,
                                 .most_keys = SEQUENCE,
                                 .head_dim = QD_MIN(width / 4, 128),
                                 .scale = 1};
    return o;
}

/* What the counting back end makes of the same call, at these prices. */
static double counted(const qd_device *device, qd_task task, const operands *o,
                      const qd_price *prices) {
    qd_count count;
    qd_count_start(&count, prices, device->ops);
    perform(&count.ops, task, o, 0);
    return count.seconds;
}

double qd_time_tasks(qd_price prices[QD_TASKS], qd_device *device, int32_t width) {
    int32_t rows = QD_MAX(width, 1024);
    QD_AUTOFREE uint16_t *noise = QD_NEW(uint16_t, 2 * (int64_t)rows * width);
    for (int64_t i = 0; i < 2 * (int64_t)rows * width; i++)
        noise[i] = qd_bf16_narrow(0.1F * (qd_uniform(qd_key(0, (uint64_t)i)) - 0.5F));
    qd_mark mark = qd_scratch_mark(device);
    operands o = operands_of(device, noise, rows, width);

    /* The best of a few rounds: the first pays for workspace, and others may share the machine. */
    double best[QD_TASKS] = {0}, began = qd_seconds_now(), last = 0;
    for (int round = 0; round < MOST_ROUNDS && qd_seconds_now() - began < (round < 2 ? 3 : 0.3);
         round++) {
        device->ops->wait();
        double start = qd_seconds_now(), lap = start;
        for (qd_task task = 0; task < QD_TASKS; task++) {
            perform(device->ops, task, &o, device->exact ? 0 : QD_APPROXIMATE);
            device->ops->wait();
            best[task] = fmin(qd_seconds_lap(&lap), round ? best[task] : INFINITY);
        }
        last = lap - start;
    }
    for (qd_task task = 0; task < QD_TASKS; task++) {
        qd_price unit[QD_TASKS] = {0};
        unit[task].wide.seconds = 1;
        prices[task].narrow = prices[task].wide;
        prices[task].wide.seconds = best[task] / counted(device, task, &o, unit);
        bool attends = task == QD_ATTEND || task == QD_ATTEND_BACKWARD;
        prices[task].wide.width = attends ? o.attention.head_dim : width;
        if (prices[task].narrow.width == prices[task].wide.width)
            prices[task].narrow.width = 0;
    }
    qd_scratch_rewind(device, mark);
    return last;
}
