/* Prices one tensor. A price is its exposure, which is how much the output's KL feels an error in
 * it, times the error that each grid leaves in a sample of its rows. */
#pragma once

#include "core/quant/recipe.h"

enum { QD_METER_ROWS = 48 }; /* that are sampled from each part */

typedef struct {
    const qd_typed_grid *grids;
    int32_t count;
    qd_rounding rounding;
} qd_price_list;

/* With x a token's input, g the gradient of its output, and w a row of the weight: */
typedef struct {
    qd_device *device;
    const qd_tensor_spec *spec;
    /* sum x^T x / |x|^2, so that no huge token is all that it shows. A pool's experts share it. */
    qd_mat hessian;
    double tokens;
    double exposures[QD_MAX_PARTS]; /* the sum over tokens and rows of |x|^2 g^2 |w|^2 */
    double lookup_exposure;         /* of an embedding, which has no input */
    float *row_sizes;               /* |w| */
} qd_meter;

qd_meter qd_meter_of(qd_arena *arena, const qd_tensor_spec *spec);
/* Starts a meter that the linear's backward passes add to. */
void qd_meter_attach(qd_meter *meter, qd_arena *arena, qd_linear *linear);
/* Adds x (work) to the Hessian, and returns its qd_row_squares. */
float *qd_meter_add_inputs(qd_meter *meter, qd_mat x);

/* Evenly spaced rows of each part in turn, in scratch. */
qd_mat qd_meter_sample(qd_device *device, const qd_linear *linear);
/* [{type's name: price} for each part], where the outputs counted `mass` in all. */
json_t *qd_meter_prices(const qd_meter *meter, qd_mat sample, const qd_price_list *list,
                        double mass);

/* Each row's sum of squares, on the host. The caller frees them. */
float *qd_row_squares(qd_device *device, qd_mat m);
