/* How much text an `effort` stands for. docs/accuracy.md has the curves that it comes from. */
#pragma once

#include "core/model/arch.h"

typedef enum { QD_QUICK, QD_BALANCED, QD_BEST } qd_effort;

/* The tokens that the default method calibrates this model on: a multiple of 2048. */
int32_t qd_effort_tokens(qd_effort effort, const qd_arch *arch);
