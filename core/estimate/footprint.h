/* The memory that a job will take, counted from its model's shapes. */
#pragma once

#include "core/estimate/places.h"
#include "core/estimate/rates.h"
#include "core/estimate/sizes.h"

/* In bytes. */
typedef struct {
    double least;       /* on the device, with nothing kept that can be read again */
    const char *advice; /* the change to the request that lowers `least`, or NULL */
    qd_budget budget;   /* on an idle device; the rest are under it */
    double device, host;
    double files; /* of calibration's states, where they are not on the device */
} qd_footprint;

qd_footprint qd_footprint_of(const qd_input_sizes *job, const qd_rates *rates);

/* Of some layers' linears on the device, as the teacher has them or as the artifact does. */
double qd_linears_bytes(const qd_input_sizes *job, const qd_rates *rates, qd_layer_range range,
                        bool packed);
