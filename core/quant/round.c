#include "core/quant/round.h"

#include "core/model/linear.h"

void qd_round_nearest(qd_block *block, const qd_target *target) {
    qd_device *device = block->arena.device;
    qd_linear *linear = target->linear;
    qd_packed packed = qd_packed_new(&block->arena, linear->shape, target->quantizer.grid);
    qd_mark mark = qd_scratch_mark(device);
    qd_mat codes = qd_scratch(device, QD_U8, linear->shape.rows, linear->shape.cols);
    device->ops->quantize((qd_quantized){{0}, codes, packed.scales, packed.zeros}, linear->weight,
                          target->quantizer);
    device->ops->pack(packed.words, codes, packed.grid.bits);
    qd_scratch_rewind(device, mark);
    linear->packed = packed;
    linear->weight = (qd_mat){0};
}
