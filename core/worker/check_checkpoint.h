/* The check that an upload passes before any job sees it. */
#pragma once

#include <jansson.h>

#include "core/base/error.h"

/* Checks a whole Hugging Face folder: config, shards, every tensor's shape and values, and the
 * tokenizer. Returns {"family", "parameters", "dtype", "layers", "context"}, with any
 * "warnings", and with no family where that is in doubt. An adapter alone is described by
 * qd_adapter_describe. It can take seconds and hundreds of megabytes. */
json_t *qd_job_check_checkpoint(const char *folder, qd_error *err);
