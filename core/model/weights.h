/* Where a model's tensors come from: a checkpoint, an artifact of any format, or something made
 * up. Tensors go by their names in the checkpoint. Reading one that is not there is a fault. */
#pragma once

#include "core/device/device.h"
#include "core/model/arch.h"
#include "core/model/grid_type.h"

/* Adjacent parts of a linear that are packed on one grid. A routed linear is one band. */
typedef struct {
    const qd_grid_type *type;
    int64_t first; /* row */
    qd_packed packed;
} qd_band;

typedef struct qd_weights qd_weights;

/* Where a linear's weights are. Only a pool of experts may be away from the device. It then has no
 * `weight`, and its bands have shapes alone, or else their data on the host. */
typedef enum { QD_HELD, QD_DENSE_IN_SOURCE, QD_PACKED_IN_SOURCE, QD_PACKED_ON_HOST } qd_place;

/* y = quantize(x + input_offset, input) weight^T + output_offset + bias */
typedef struct {
    const qd_tensor_spec *spec;
    qd_shape shape; /* the spec's, or that of a piece of its rows, or of a group of its experts */
    int32_t first_expert; /* of a group */
    qd_place place;
    const qd_weights *source;
    qd_mat weight; /* work; absent when it is packed */
    qd_band bands[QD_MAX_PARTS];
    int32_t band_count;
    qd_mat prepacked; /* optional, for either: the back end's own form, a row of bytes per expert */
    qd_quantizer input;
    float *bias, *input_offset, *output_offset; /* each may be NULL */
    struct { /* optional: the only experts that run forward. The others give zeros */
        int32_t first, count;
    } active;
    struct { /* the backward pass writes the first, and adds to the others */
        qd_mat weight;
        qd_transform transform;
        float *clips;
        /* Optional: is shown each pass's raw input, and its output's gradient (work). */
        void (*observe)(void *observer, qd_mat in, const int32_t *offsets, qd_mat d_out);
        void *observer;
    } grad;
} qd_linear;

/* `list`, on the host, or else the run from `first` on. */
typedef struct {
    int64_t first;
    const int32_t *list;
} qd_rows;

struct qd_weights {
    qd_arch arch;
    bool (*has)(const qd_weights *self, const char *name);
    /* Fills `into`, which is real. A vector is one row. */
    void (*read)(const qd_weights *self, qd_device *device, qd_mat into, const char *name,
                 qd_rows rows);
    /* Given `spec`, adds the bands and fills `input`, or returns false for a linear that is not
     * quantized. NULL when none is. A pool is away, and its codes are left to the next. */
    bool (*read_packed)(const qd_weights *self, qd_arena *arena, qd_linear *linear);
    /* Fills the band of a group of such a pool's experts. */
    void (*read_group)(const qd_weights *self, qd_device *device, const qd_linear *group);
    void (*close)(qd_weights *self);
    /* Starts to fetch these layers from the disk, and returns at once. May be NULL. */
    void (*read_ahead)(const qd_weights *self, int32_t first_layer, int32_t count);
};

static inline void qd_weights_read_ahead(const qd_weights *weights, int32_t first_layer,
                                         int32_t count) {
    if (weights->read_ahead)
        weights->read_ahead(weights, first_layer, count);
}

static inline void qd_weights_close(qd_weights *weights) {
    if (weights)
        weights->close(weights);
}
