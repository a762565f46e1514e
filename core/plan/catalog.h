/* How planning looks up what a request names. */
#pragma once

#include <jansson.h>

#include "core/base/error.h"

/* Both functions return a new reference. */
typedef struct {
    /* `kind` is "checkpoint", "artifact", "model" (either of those), "corpus" or "job". Returns the
     * record that the API shows for it, or fails with QD_NOT_FOUND. Planning reads "kind" and
     * "sha256"; a corpus's "format" and "rows"; an artifact's manifest; a job's "state". */
    json_t *(*find)(void *context, const char *kind, const char *name, qd_error *err);
    /* The JSON file `path` of a checkpoint or an artifact, or of a job's folder. */
    json_t *(*read)(void *context, const char *kind, const char *name, const char *path,
                    qd_error *err);
    void *context;
} qd_catalog;
