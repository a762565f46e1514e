#include "core/quant/meter.h"

#include "core/base/memory.h"
#include "core/quant/solver.h"

static float *row_dots(qd_device *device, qd_mat a, qd_mat b) {
    qd_mark mark = qd_scratch_mark(device);
    qd_mat dots = qd_scratch(device, QD_F32, 1, a.rows);
    float *host = QD_NEW(float, a.rows);
    device->ops->row_dots(dots.data, a, b);
    device->ops->download(host, QD_F32, dots);
    qd_scratch_rewind(device, mark);
    return host;
}

float *qd_row_squares(qd_device *device, qd_mat m) {
    return row_dots(device, m, m);
}

qd_meter qd_meter_of(qd_arena *arena, const qd_tensor_spec *spec) {
    int64_t cols = spec->shape.cols;
    return (qd_meter){.device = arena->device,
                      .spec = spec,
                      .hessian =
                          qd_mat_of(qd_arena_floats(arena, cols * cols), QD_F32, cols, cols)};
}

float *qd_meter_add_inputs(qd_meter *meter, qd_mat x) {
    qd_device *device = meter->device;
    qd_mark mark = qd_scratch_mark(device);
    float *squares = qd_row_squares(device, x);
    QD_AUTOFREE float *inverses = QD_NEW(float, x.rows);
    for (int64_t i = 0; i < x.rows; i++)
        inverses[i] = squares[i] > 0x1p-100F ? 1 / squares[i] : 0;
    qd_mat scaled = qd_scratch(device, x.type, x.rows, x.cols);
    device->ops->mix(scaled, x, NULL, qd_arena_copy(&device->scratch, inverses, (size_t)x.rows * 4),
                     1, false);
    qd_multiply(device, meter->hessian, scaled, x, QD_TRANSPOSE_A | QD_ACCUMULATE);
    meter->tokens += (double)x.rows;
    qd_scratch_rewind(device, mark);
    return squares;
}

static void observe(void *context, qd_mat x, const int32_t *offsets, qd_mat d_out) {
    qd_meter *meter = context;
    qd_device *device = meter->device;
    const qd_tensor_spec *spec = meter->spec;
    qd_mark mark = qd_scratch_mark(device);
    QD_AUTOFREE float *inputs = qd_meter_add_inputs(meter, x);
    qd_mat scaled = qd_scratch(device, d_out.type, d_out.rows, d_out.cols);
    for (int32_t e = 0; e < spec->shape.experts; e++)
        device->ops->quantize((qd_quantized){qd_expert_entries(scaled, offsets, e)},
                              qd_expert_entries(d_out, offsets, e),
                              (qd_quantizer){{.scale = meter->row_sizes + e * d_out.cols}});
    for (int32_t part = 0; part < spec->part_count; part++) {
        QD_AUTOFREE float *slopes = qd_row_squares(
            device, qd_mat_cols(scaled, spec->parts[part].first, spec->parts[part].rows));
        for (int64_t i = 0; i < x.rows; i++)
            meter->exposures[part] += (double)inputs[i] * slopes[i];
    }
    qd_scratch_rewind(device, mark);
}

void qd_meter_attach(qd_meter *meter, qd_arena *arena, qd_linear *linear) {
    *meter = qd_meter_of(arena, linear->spec);
    qd_device *device = arena->device;
    qd_mark mark = qd_scratch_mark(device);
    QD_AUTOFREE float *sizes = QD_NEW(float, linear->shape.rows);
    for (int32_t e = 0; e < linear->shape.experts; e++) {
        qd_mat weight = qd_linear_group(linear, &device->scratch, e, 1).weight;
        QD_AUTOFREE float *squares = qd_row_squares(device, weight);
        for (int64_t i = 0; i < weight.rows; i++)
            sizes[e * weight.rows + i] = sqrtf(squares[i]);
        qd_scratch_rewind(device, mark);
    }
    meter->row_sizes = qd_arena_copy(arena, sizes, (size_t)linear->shape.rows * 4);
    linear->grad.observe = observe;
    linear->grad.observer = meter;
}

qd_mat qd_meter_sample(qd_device *device, const qd_linear *linear) {
    const qd_tensor_spec *spec = linear->spec;
    qd_mat sample =
        qd_scratch(device, QD_F32, (int64_t)spec->part_count * QD_METER_ROWS, spec->shape.cols);
    qd_mark mark = qd_scratch_mark(device);
    for (int32_t turn = 0; turn < QD_METER_ROWS; turn++) {
        int32_t expert = turn * spec->shape.experts / QD_METER_ROWS;
        qd_mat weight = qd_linear_group(linear, &device->scratch, expert, 1).weight;
        for (int64_t i = 0; i < spec->part_count; i++) {
            const qd_part *part = &spec->parts[i];
            device->ops->copy(
                qd_mat_rows(sample, i * QD_METER_ROWS + turn, 1),
                qd_mat_rows(weight, part->first + turn * part->rows / QD_METER_ROWS, 1));
        }
        qd_scratch_rewind(device, mark);
    }
    return sample;
}

static double part_sum(const float *values, int32_t part) {
    double sum = 0;
    for (int32_t i = 0; i < QD_METER_ROWS; i++)
        sum += values[part * QD_METER_ROWS + i];
    return sum;
}

/* What rounding onto a grid changes in the sample, in scratch. */
static qd_mat change_of(const qd_shared_rounding *rounder, const qd_tensor_spec *spec,
                        qd_mat sample, qd_typed_grid grid) {
    qd_device *device = rounder->device;
    qd_linear piece = qd_linear_piece(spec, sample.rows);
    qd_packed packed = qd_linear_add_band(&piece, &device->scratch, grid, sample.rows)->packed;
    qd_shared_round(rounder, packed, sample);
    qd_mat change = qd_scratch(device, QD_F32, sample.rows, sample.cols);
    device->ops->unpack(change, packed);
    device->ops->add(change, sample, -1);
    return qd_as_type(device, change, device->work);
}

json_t *qd_meter_prices(const qd_meter *meter, qd_mat sample, const qd_price_list *list,
                        double mass) {
    qd_device *device = meter->device;
    qd_shared_rounding rounder = {.device = device, .rounding = list->rounding};
    qd_mat hessian = {0};
    if (meter->hessian.data) {
        hessian = qd_as_type(device, meter->hessian, device->work);
        qd_shared_rounding_factor(&rounder, meter->hessian, meter->tokens, list->grids->grid);
    }
    QD_AUTOFREE float *sizes = qd_row_squares(device, sample);
    json_t *parts = json_array();
    for (int32_t part = 0; part < meter->spec->part_count; part++)
        json_array_append_new(parts, json_object());
    for (const qd_typed_grid *grid = list->grids; grid < list->grids + list->count; grid++) {
        if (sample.cols % QD_MAX(grid->type->ggml_block, qd_grid_group(grid->grid, sample.cols)))
            continue;
        qd_mark mark = qd_scratch_mark(device);
        qd_mat change = change_of(&rounder, meter->spec, sample, *grid), felt = change;
        if (hessian.data) {
            felt = qd_scratch(device, QD_F32, sample.rows, sample.cols);
            qd_multiply(device, felt, change, hessian, 0);
        }
        QD_AUTOFREE float *errors = qd_row_squares(device, change);
        QD_AUTOFREE float *output_errors = row_dots(device, change, felt);
        qd_scratch_rewind(device, mark);
        for (int32_t part = 0; part < meter->spec->part_count; part++) {
            double loss = meter->lookup_exposure * part_sum(errors, part) +
                          meter->exposures[part] * fmax(part_sum(output_errors, part), 0) /
                              fmax(meter->tokens, 1);
            double price = loss == 0 ? 0 : loss / part_sum(sizes, part) / mass / 2;
            if (isfinite(price))
                json_object_set_new(json_array_get(parts, (size_t)part), grid->type->name,
                                    json_real(price));
        }
    }
    return parts;
}
