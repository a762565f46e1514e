#include "core/model/synthetic.h"

#include "core/base/memory.h"
#include "kernels/math/random.h"

static bool has(const qd_weights *self, const char *name) {
    (void)self;
    (void)name;
    return true;
}

/* Sized so that activations stay near 1, and already rounded to bf16. */
static void read_rows(const qd_weights *self, qd_device *device, qd_mat into, const char *name,
                      qd_rows rows) {
    (void)self;
    uint64_t key = 0;
    for (const char *letter = name; *letter; letter++)
        key = qd_key(key, (uint64_t)*letter);
    float mean = strstr(name, "norm") ? 1 : 0;
    float spread = rows.list ? 1 : 1 / sqrtf((float)into.cols);
    QD_AUTOFREE uint16_t *values = QD_NEW(uint16_t, into.rows * into.cols);
    for (int64_t i = 0; i < into.rows; i++) {
        uint64_t row = qd_key(key, (uint64_t)(rows.list ? rows.list[i] : rows.first + i));
        for (int64_t j = 0; j < into.cols; j++)
            values[i * into.cols + j] =
                qd_bf16_narrow(mean + spread * qd_normal(qd_key(row, (uint64_t)j)));
    }
    device->ops->upload(into, values, QD_BF16);
}

qd_weights qd_synthetic_weights(const qd_arch *arch) {
    return (qd_weights){.arch = *arch, .has = has, .read = read_rows};
}
