#include "core/export/gguf.h"

const char *qd_gguf_objection(const qd_arch *arch) {
    (void)arch;
    return NULL;
}

bool qd_gguf_write(const char *folder, qd_device *device, const qd_weights *model, qd_type type,
                   qd_error *err) {
    return qd_fail(err, QD_INTERNAL, "%s %p %p %d", folder, (void *)device, (void *)model, type);
}

qd_weights *qd_gguf_open(const char *folder, qd_error *err) {
    qd_error_set(err, QD_INTERNAL, "%s", folder);
    return NULL;
}

double qd_gguf_bits_per_weight(qd_grid grid) {
    return grid.bits;
}
