#include "core/estimate/blank.h"

#include "core/base/memory.h"
#include "core/quant/round.h"

enum { INPUT_ARRAYS = 6 };

/* How many floats each has, or 0 for one that the linear lacks. */
static void size_input_arrays(int64_t sizes[INPUT_ARRAYS], const qd_linear *linear) {
    qd_transform t = linear->input.transform;
    sizes[0] = linear->input_offset ? linear->shape.cols : 0;
    sizes[1] = linear->output_offset ? linear->shape.rows : 0;
    sizes[2] = linear->input.clips ? 2 : 0;
    sizes[3] = t.scale ? linear->shape.cols : 0;
    sizes[4] = t.left ? t.a * t.a : 0;
    sizes[5] = t.right ? t.c * t.c : 0;
}

static bool has(const qd_weights *self, const char *name) {
    const qd_weights *source = ((const qd_blank_artifact *)self)->source;
    return source->has(source, name);
}

static void read_rows(const qd_weights *self, qd_device *device, qd_mat into, const char *name,
                      qd_rows rows) {
    (void)rows;
    const qd_tensor_spec *tables[] = {self->arch.embedding, self->arch.head};
    for (size_t i = 0; i < QD_COUNT(tables); i++) {
        const qd_tensor_grids *grids =
            qd_grids_of(((const qd_blank_artifact *)self)->assignment, tables[i]);
        if (!grids || strcmp(name, qd_spec_name(tables[i]).text) != 0)
            continue;
        qd_mark mark = qd_scratch_mark(device);
        qd_linear piece = qd_linear_piece(tables[i], into.rows);
        qd_linear_add_band(&piece, &device->scratch, grids->parts[0], into.rows);
        qd_scratch_rewind(device, mark);
    }
    device->ops->upload(into, NULL, QD_BF16);
}

static void read_group(const qd_weights *self, qd_device *device, const qd_linear *group) {
    (void)self;
    for (int32_t i = 0; i < group->band_count; i++)
        device->ops->upload(group->bands[i].packed.words, NULL, QD_I32);
}

static bool read_packed(const qd_weights *self, qd_arena *arena, qd_linear *linear) {
    const qd_blank_artifact *blank = (const qd_blank_artifact *)self;
    const qd_tensor_grids *grids = qd_grids_of(blank->assignment, linear->spec);
    if (!grids)
        return false;
    qd_add_bands(linear, arena, grids);
    if (linear->place == QD_HELD)
        read_group(self, arena->device, linear);
    const qd_linear *made = &blank->made[linear->spec->index];
    int64_t sizes[INPUT_ARRAYS];
    size_input_arrays(sizes, made);
    for (int i = 0; i < INPUT_ARRAYS; i++)
        if (sizes[i])
            qd_arena_floats(arena, sizes[i]);
    linear->input = made->input;
    linear->input.grid = grids->input;
    linear->input_offset = made->input_offset;
    linear->output_offset = made->output_offset;
    return true;
}

static void close_blank(qd_weights *self) {
    free(((qd_blank_artifact *)self)->made);
}

qd_blank_artifact qd_blank_artifact_of(const qd_weights *source, const qd_assignment *assignment) {
    return (qd_blank_artifact){.weights = {.arch = source->arch,
                                           .has = has,
                                           .read = read_rows,
                                           .read_packed = read_packed,
                                           .read_group = read_group,
                                           .close = close_blank},
                               .source = source,
                               .assignment = assignment,
                               .made = QD_NEW(qd_linear, source->arch.tensor_count)};
}

void qd_blank_artifact_add(qd_blank_artifact *blank, const qd_block_spec *like,
                           const qd_block *made) {
    for (const qd_linear *l = made->linears; l < made->linears + made->linear_count; l++)
        blank->made[like->tensors[l->spec - made->spec->tensors].index] = *l;
}

double qd_blank_artifact_input_bytes(const qd_blank_artifact *blank) {
    int64_t floats = 0, sizes[INPUT_ARRAYS];
    QD_EACH_LINEAR (spec, &blank->weights.arch) {
        size_input_arrays(sizes, &blank->made[spec->index]);
        for (int i = 0; i < INPUT_ARRAYS; i++)
            floats += sizes[i];
    }
    return 4 * (double)floats;
}
