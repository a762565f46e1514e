#include "core/quant/plain.h"

#include "core/quant/round.h"

static const qd_weights *source_of(const qd_weights *self) {
    return ((const qd_plain_weights *)self)->source;
}

static bool has(const qd_weights *self, const char *name) {
    return source_of(self)->has(source_of(self), name);
}

static void read_rows(const qd_weights *self, qd_device *device, qd_mat into, const char *name,
                      qd_rows rows) {
    source_of(self)->read(source_of(self), device, into, name, rows);
}

static bool read_packed(const qd_weights *self, qd_arena *arena, qd_linear *linear) {
    const qd_scheme *scheme = &((const qd_plain_weights *)self)->scheme;
    qd_target target = {linear, {.grid = qd_scheme_grid(scheme, &self->arch, linear->shape)}};
    if (!target.quantizer.grid.bits)
        return false;
    qd_mark mark = qd_scratch_mark(arena->device);
    linear->weight = qd_weights_stack(source_of(self), &arena->device->scratch, linear->shape);
    linear->input.grid = scheme->activations;
    qd_round_nearest(arena, &target, false);
    qd_scratch_rewind(arena->device, mark);
    return true;
}

static void read_ahead(const qd_weights *self, int32_t first_layer, int32_t count) {
    qd_weights_read_ahead(source_of(self), first_layer, count);
}

qd_plain_weights qd_plainly_rounded(const qd_weights *source, qd_scheme scheme) {
    return (qd_plain_weights){
        {source->arch, has, read_rows, read_packed, NULL, read_ahead}, source, scheme};
}
