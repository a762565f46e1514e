#include "core/model/linear.h"

#include <assert.h>

#include "core/base/memory.h"
#include "kernels/math/pack.h"

static bool changes_input(const qd_linear *linear) {
    const qd_quantizer *input = &linear->input;
    return input->grid.bits || input->transform.scale || input->transform.left;
}

/* With one symmetric scale per token and one per row, both scales come out of the sum. */
bool qd_multiplies_codes(qd_grid input, qd_grid weight) {
    return input.bits && !input.levels && weight.symmetric && !weight.group;
}

/* A linear that is being trained has its weight in both forms. */
static bool runs_on_integers(const qd_linear *linear) {
    return (!qd_linear_is_dense(linear) || linear->grad.weight.data) && linear->band_count == 1 &&
           qd_multiplies_codes(linear->input.grid, linear->bands[0].packed.grid);
}

qd_mat qd_expert_entries(qd_mat m, const int32_t *offsets, int32_t expert) {
    return offsets ? qd_mat_rows(m, offsets[expert], offsets[expert + 1] - offsets[expert]) : m;
}

qd_mat qd_expert_rows(qd_mat m, qd_shape shape, int32_t first, int32_t count) {
    int64_t height = shape.rows / shape.experts;
    return qd_mat_rows(m, first * height, count * height);
}

qd_packed qd_packed_rows(qd_packed packed, int64_t first, int64_t count) {
    packed.words = qd_mat_rows(packed.words, first, count);
    packed.scales = qd_mat_rows(packed.scales, first, count);
    packed.zeros = qd_mat_rows(packed.zeros, first, count);
    return packed;
}

/* Its `first` then counts from the first of those experts. */
static qd_band band_experts(const qd_linear *linear, int32_t band, int32_t first, int32_t count) {
    qd_band view = linear->bands[band];
    int64_t height = view.packed.words.rows / linear->shape.experts;
    view.packed = qd_packed_rows(view.packed, first * height, count * height);
    return view;
}

static int64_t bytes_of(qd_mat m) {
    return m.rows * m.cols * qd_type_size(m.type);
}

static void make_room(qd_packed *packed, qd_arena *arena) {
    packed->words = qd_arena_mat(arena, QD_I32, packed->words.rows, packed->words.cols);
    packed->scales = qd_arena_mat(arena, QD_F32, packed->scales.rows, packed->scales.cols);
    if (!packed->grid.symmetric)
        packed->zeros = qd_arena_mat(arena, QD_F32, packed->zeros.rows, packed->zeros.cols);
}

qd_band *qd_linear_add_band(qd_linear *linear, qd_arena *arena, qd_typed_grid grid, int64_t rows) {
    assert(linear->band_count < (linear->shape.experts > 1 ? 1 : QD_MAX_PARTS));
    qd_band *band = &linear->bands[linear->band_count++];
    int64_t cols = linear->shape.cols, groups = cols / qd_grid_group(grid.grid, cols);
    *band = (qd_band){.type = grid.type, .packed = {.grid = grid.grid, .cols = cols}};
    if (band > linear->bands)
        band->first = band[-1].first + band[-1].packed.words.rows;
    band->packed.words = qd_mat_of(NULL, QD_I32, rows, qd_packed_words(cols, grid.grid.bits));
    band->packed.scales = qd_mat_of(NULL, QD_F32, rows, groups);
    if (!grid.grid.symmetric)
        band->packed.zeros = band->packed.scales;
    if (linear->place == QD_HELD)
        make_room(&band->packed, arena);
    return band;
}

qd_packed qd_linear_packed_rows(const qd_linear *linear, int64_t first, int64_t count) {
    const qd_band *band = &linear->bands[linear->band_count - 1];
    while (band->first > first)
        band--;
    assert(first + count <= band->first + band->packed.words.rows);
    return qd_packed_rows(band->packed, first - band->first, count);
}

void qd_linear_unpack(const qd_device *device, qd_mat out, const qd_linear *linear, int32_t first) {
    int32_t count = (int32_t)(out.rows / (linear->shape.rows / linear->shape.experts));
    for (int32_t i = 0; i < linear->band_count; i++) {
        qd_band band = band_experts(linear, i, first, count);
        device->ops->unpack(qd_mat_rows(out, band.first, band.packed.words.rows), band.packed);
    }
}

bool qd_linear_next_module(qd_module *module, const qd_linear *linear) {
    module->expert = QD_MAX(module->expert, linear->first_expert);
    return qd_next_module(module, linear->spec) && module->first < linear->shape.rows;
}

qd_mat qd_linear_read(const qd_linear *linear, qd_arena *arena, const qd_weights *source) {
    qd_device *device = arena->device;
    qd_mat stack = qd_arena_mat(arena, device->work, linear->shape.rows, linear->shape.cols);
    for (qd_module module = {0}; qd_linear_next_module(&module, linear);)
        source->read(source, device, qd_mat_rows(stack, module.first, module.rows),
                     qd_tensor_name(module.name.text, "weight").text, (qd_rows){0});
    return stack;
}

static void bring(qd_linear *group, qd_arena *arena) {
    qd_device *device = arena->device;
    qd_place place = group->place;
    qd_packed host = group->bands->packed, *packed = &group->bands->packed;
    group->place = QD_HELD;
    if (group->band_count)
        make_room(packed, arena);
    if (place == QD_DENSE_IN_SOURCE) {
        group->weight = qd_linear_read(group, arena, group->source);
    } else if (place == QD_PACKED_IN_SOURCE) {
        group->source->read_group(group->source, device, group);
    } else {
        device->ops->upload(packed->words, host.words.data, QD_I32);
        device->ops->upload(packed->scales, host.scales.data, QD_F32);
        if (packed->zeros.data)
            device->ops->upload(packed->zeros, host.zeros.data, QD_F32);
    }
}

qd_linear qd_linear_group(const qd_linear *linear, qd_arena *arena, int32_t first, int32_t count) {
    qd_linear group = *linear;
    group.shape.rows = linear->shape.rows / linear->shape.experts * count;
    group.shape.experts = count;
    group.first_expert += first;
    group.weight = qd_expert_rows(linear->weight, linear->shape, first, count);
    group.prepacked = qd_mat_rows(linear->prepacked, first, count);
    for (int32_t i = 0; i < linear->band_count; i++)
        group.bands[i] = band_experts(linear, i, first, count);
    if (linear->place != QD_HELD)
        bring(&group, arena);
    return group;
}

int64_t qd_linear_away_bytes(const qd_device *device, const qd_linear *linear) {
    qd_packed packed = linear->bands->packed;
    if (linear->place == QD_DENSE_IN_SOURCE)
        return linear->shape.rows * linear->shape.cols * qd_type_size(device->work);
    return linear->place == QD_HELD
               ? 0
               : bytes_of(packed.words) + bytes_of(packed.scales) + bytes_of(packed.zeros);
}

void qd_linear_start_codes(const qd_device *device, qd_linear *linear) {
    if (linear->place == QD_HELD || device->count)
        return;
    qd_packed *packed = &linear->bands->packed;
    packed->words.data = QD_NEW(char, bytes_of(packed->words));
    packed->scales.data = QD_NEW(char, bytes_of(packed->scales));
    packed->zeros.data = packed->grid.symmetric ? NULL : QD_NEW(char, bytes_of(packed->zeros));
}

void qd_linear_save_codes(const qd_device *device, const qd_linear *linear,
                          const qd_linear *group) {
    if (linear->place == QD_HELD)
        return;
    qd_packed packed = group->bands->packed;
    qd_packed host = band_experts(linear, 0, group->first_expert, group->shape.experts).packed;
    device->ops->download(host.words.data, QD_I32, packed.words);
    device->ops->download(host.scales.data, QD_F32, packed.scales);
    if (packed.zeros.data)
        device->ops->download(host.zeros.data, QD_F32, packed.zeros);
}

void qd_linear_free_codes(qd_linear *linear) {
    if (linear->place == QD_HELD)
        return;
    free(linear->bands->packed.words.data);
    free(linear->bands->packed.scales.data);
    free(linear->bands->packed.zeros.data);
}

void qd_linear_drop_weight(qd_linear *linear) {
    linear->weight = (qd_mat){0};
    if (linear->place != QD_HELD)
        linear->place = QD_PACKED_ON_HOST;
}

qd_mat qd_linear_shift(qd_device *device, const qd_linear *linear, qd_mat in) {
    if (!linear->input_offset)
        return in;
    qd_mat shifted = qd_duplicate(device, in, in.type);
    device->ops->add_bias(shifted, linear->input_offset);
    return shifted;
}

qd_linear_input qd_linear_prepare(qd_device *device, const qd_linear *linear, qd_mat in,
                                  bool for_gradients) {
    qd_linear_input input = {in, qd_linear_shift(device, linear, in)};
    input.quantized.values = in = input.shifted;
    if (!changes_input(linear))
        return input;
    if (runs_on_integers(linear))
        input.quantized = (qd_quantized){.codes = qd_scratch(device, QD_U8, in.rows, in.cols),
                                         .scales = qd_scratch(device, QD_F32, in.rows, 1)};
    if (!input.quantized.codes.data || for_gradients)
        input.quantized.values = qd_scratch(device, device->work, in.rows, in.cols);
    device->ops->quantize(input.quantized, in, linear->input);
    return input;
}

/* Of a linear that is held. It may take scratch. */
static qd_mat dense_weight(qd_device *device, const qd_linear *linear) {
    if (linear->weight.data)
        return linear->weight;
    qd_mat weight = qd_scratch(device, device->work, linear->shape.rows, linear->shape.cols);
    qd_linear_unpack(device, weight, linear, 0);
    return weight;
}

int64_t qd_linear_prepacked_bytes(const qd_device *device, const qd_linear *linear) {
    qd_shape shape = linear->shape;
    if (!device->ops->prepacked_bytes || device->exact)
        return 0;
    return shape.experts *
           device->ops->prepacked_bytes(shape.rows / shape.experts, shape.cols,
                                        runs_on_integers(linear) ? linear->input.grid.bits : 0,
                                        linear->bands[0].packed.grid.bits);
}

void qd_linear_prepack(qd_linear *linear, qd_arena *arena) {
    qd_device *device = arena->device;
    int32_t experts = linear->shape.experts;
    linear->prepacked =
        qd_arena_mat(arena, QD_U8, experts, qd_linear_prepacked_bytes(device, linear) / experts);
    for (int32_t expert = 0; expert < experts; expert++) {
        void *out = qd_mat_at(linear->prepacked, expert, 0);
        qd_mark mark = qd_scratch_mark(device);
        qd_linear own = qd_linear_group(linear, &device->scratch, expert, 1);
        if (runs_on_integers(linear))
            device->ops->prepack_codes(out, own.bands->packed, linear->input.grid.bits);
        else
            device->ops->prepack(out, dense_weight(device, &own));
        qd_scratch_rewind(device, mark);
    }
    linear->weight = (qd_mat){0};
    linear->place = QD_HELD;
}

/* It may take scratch. */
static void multiply(qd_device *device, qd_mat out, const qd_linear *linear, qd_quantized x,
                     const int32_t *offsets, int32_t expert, bool accumulate) {
    qd_linear own = qd_linear_group(linear, &device->scratch, expert, 1);
    qd_packed packed = own.bands->packed;
    void *prepacked = own.prepacked.data;
    if (x.codes.data) {
        packed.prepacked = prepacked;
        device->ops->matmul_integer(out, qd_expert_entries(x.codes, offsets, expert),
                                    qd_expert_entries(x.scales, offsets, expert).data,
                                    linear->input.grid.bits, packed, accumulate);
        return;
    }
    qd_mat weight = prepacked ? qd_mat_of(prepacked, device->work, out.cols, linear->shape.cols)
                              : dense_weight(device, &own);
    qd_multiply(device, out, qd_expert_entries(x.values, offsets, expert), weight,
                QD_TRANSPOSE_B | (prepacked ? QD_PREPACKED_B : 0) |
                    (accumulate ? QD_ACCUMULATE : 0));
}

static bool is_active(const qd_linear *linear, int32_t expert) {
    int32_t place = expert - linear->active.first;
    return !linear->active.count || (place >= 0 && place < linear->active.count);
}

void qd_linear_forward(qd_device *device, qd_mat out, const qd_linear *linear,
                       qd_linear_input input, const int32_t *offsets, bool accumulate) {
    qd_mark mark = qd_scratch_mark(device);
    if (linear->active.count && !accumulate)
        device->ops->zero(out);
    for (int32_t expert = 0; expert < linear->shape.experts; expert++) {
        qd_mat own = qd_expert_entries(out, offsets, expert);
        if (own.rows && is_active(linear, expert))
            multiply(device, own, linear, input.quantized, offsets, expert, accumulate);
        qd_scratch_rewind(device, mark);
    }
    if (linear->output_offset)
        device->ops->add_bias(out, linear->output_offset);
    if (linear->bias)
        device->ops->add_bias(out, linear->bias);
}

qd_mat qd_linear_backward(qd_device *device, const qd_linear *linear, qd_linear_input input,
                          const int32_t *offsets, qd_mat d_out, bool wanted) {
    assert(qd_linear_is_dense(linear));
    qd_mat d_in = qd_scratch(device, device->work, input.raw.rows, input.raw.cols);
    d_out = qd_as_type(device, d_out, device->work);
    if (linear->grad.observe)
        linear->grad.observe(linear->grad.observer, input.raw, offsets, d_out);
    qd_mark mark = qd_scratch_mark(device);
    for (int32_t expert = 0; expert < linear->shape.experts; expert++) {
        qd_mat d_own = qd_expert_entries(d_out, offsets, expert);
        if (!d_own.rows)
            continue;
        if (linear->grad.weight.data)
            qd_multiply(device, qd_expert_rows(linear->grad.weight, linear->shape, expert, 1),
                        d_own, qd_expert_entries(input.quantized.values, offsets, expert),
                        QD_TRANSPOSE_A | (offsets ? QD_ACCUMULATE : 0));
        qd_multiply(device, qd_expert_entries(d_in, offsets, expert), d_own,
                    qd_linear_group(linear, &device->scratch, expert, 1).weight, 0);
        qd_scratch_rewind(device, mark);
    }
    if (changes_input(linear))
        device->ops->quantize_backward(wanted ? d_in : (qd_mat){0}, linear->grad.transform,
                                       linear->grad.clips, d_in, input.shifted, linear->input);
    return d_in;
}
