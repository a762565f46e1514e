/* The methods. Each is a row of defaults for the recipe's options, and is named nowhere else. */
#pragma once

#include "core/plan/effort.h"

typedef struct {
    const char *name;
    /* JSON objects of options by their paths, or NULL. They apply in this order: always, on a
     * diffusion model, and with 4-bit activations. */
    const char *always, *for_diffusion, *for_4_bits;
    bool fits_the_model;              /* its sizes come from qd_effort_tokens */
    int32_t extra_shared_expert_bits; /* over the scheme's */
} qd_method;

extern const qd_method qd_methods[];
extern const size_t qd_method_count;
/* What every method starts from, as such an object. */
extern const char qd_method_defaults[];

/* What defaults go by: the worst that a job does to any tensor. */
typedef struct {
    int32_t bits; /* whole bits per weight: 16 if nothing is quantized, and 0 under a budget */
    int32_t input_bits;
    bool floats;
} qd_coarseness;

/* For `auto`, the method that a job gets, and shows, in its place. Asserts that there is one of
 * that name. */
const qd_method *qd_method_for(const char *name, qd_coarseness asked, qd_effort effort);
