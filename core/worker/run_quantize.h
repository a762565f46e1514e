/* The `quantize` job: probe, calibrate block by block, publish, evaluate. */
#pragma once

#include "core/worker/worker.h"

bool qd_run_quantize(qd_worker *w);
