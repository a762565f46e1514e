#include "core/quant/plain.h"

#include "core/quant/round.h"

static const qd_weights *source_of(const qd_weights *self) {
    return ((const qd_plain_weights *)self)->source;
}

static bool has(const qd_weights *self, const char *name) {
    return source_of(self)->has(source_of(self), name);
}

static const qd_assignment *assignment_of(const qd_weights *self) {
    return ((const qd_plain_weights *)self)->assignment;
}

/* An embedding or a head that has a grid is rounded as its rows are read. */
static void read_rows(const qd_weights *self, qd_device *device, qd_mat into, const char *name,
                      qd_rows rows) {
    source_of(self)->read(source_of(self), device, into, name, rows);
    const qd_arch *arch = &self->arch;
    const qd_tensor_spec *table =
        strcmp(name, qd_spec_name(arch->head).text) == 0 ? arch->head : arch->embedding;
    if (!qd_grids_of(assignment_of(self), table) || strcmp(name, qd_spec_name(table).text) != 0)
        return;
    qd_mark mark = qd_scratch_mark(device);
    qd_linear piece = qd_linear_piece(table, into.rows);
    piece.weight = into;
    qd_target target = qd_target_of(&piece, assignment_of(self));
    qd_round_nearest(&device->scratch, &target, false);
    qd_linear_unpack(device, into, &piece, 0);
    qd_scratch_rewind(device, mark);
}

static void read_group(const qd_weights *self, qd_device *device, const qd_linear *group) {
    qd_mark mark = qd_scratch_mark(device);
    for (int32_t expert = 0; expert < group->shape.experts; expert++) {
        qd_linear own = qd_linear_group(group, &device->scratch, expert, 1);
        own.weight = qd_linear_read(&own, &device->scratch, source_of(self));
        qd_target target = qd_target_of(&own, assignment_of(self));
        qd_round_bands(device, &target, false);
        qd_scratch_rewind(device, mark);
    }
}

static bool read_packed(const qd_weights *self, qd_arena *arena, qd_linear *linear) {
    const qd_tensor_grids *grids = qd_grids_of(assignment_of(self), linear->spec);
    if (!grids)
        return false;
    linear->input.grid = grids->input;
    if (linear->place != QD_HELD) {
        qd_linear dense = qd_linear_in(source_of(self), linear->spec);
        dense.place = QD_DENSE_IN_SOURCE; /* a grid may depend on the weights */
        qd_add_bands(&dense, arena, grids);
        linear->bands[linear->band_count++] = *dense.bands;
        return true;
    }
    qd_target target = qd_target_of(linear, assignment_of(self));
    qd_mark mark = qd_scratch_mark(arena->device);
    linear->weight = qd_linear_read(linear, &arena->device->scratch, source_of(self));
    qd_round_nearest(arena, &target, false);
    qd_scratch_rewind(arena->device, mark);
    return true;
}

static void read_ahead(const qd_weights *self, int32_t first_layer, int32_t count) {
    qd_weights_read_ahead(source_of(self), first_layer, count);
}

qd_plain_weights qd_plainly_rounded(const qd_weights *source, const qd_assignment *assignment) {
    return (qd_plain_weights){.weights = {.arch = source->arch,
                                          .has = has,
                                          .read = read_rows,
                                          .read_packed = read_packed,
                                          .read_group = read_group,
                                          .read_ahead = read_ahead},
                              .source = source,
                              .assignment = assignment};
}
