/* Random cases for property tests. They are the same in every run, unless $QUANTD_SEED is set. */
#pragma once

#include <stdint.h>

/* From 0 to count - 1. */
int32_t draw_below(int64_t count);
float draw_normal(void);

/* One of an array's items. */
#define DRAW_FROM(array) ((array)[draw_below(sizeof(array) / sizeof *(array))])
