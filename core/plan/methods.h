/* The methods. Each is a row of defaults for the recipe's options, and is named nowhere else. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    const char *name;
    const char *alias_of; /* the method that a job gets, and shows, in its place */
    /* JSON objects of options by their paths, or NULL. They apply in this order: always, on a
     * diffusion model, and with 4-bit activations. */
    const char *always, *for_diffusion, *for_4_bits;
    int32_t extra_shared_expert_bits; /* over the scheme's */
} qd_method;

extern const qd_method qd_methods[];
extern const size_t qd_method_count;
/* What every method starts from, as such an object. */
extern const char qd_method_defaults[];

/* Follows an alias. Asserts that there is a method of that name. */
const qd_method *qd_method_named(const char *name);
