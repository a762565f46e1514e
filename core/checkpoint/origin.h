/* A user's model, as transformers and PEFT would load it. Its untidy folder gives the same config
 * and tensors as a clean one. */
#pragma once

#include "core/checkpoint/carried.h"

typedef struct {
    const char *folder;
    const char *adapter; /* a separate adapter's folder, or NULL. One inside `folder` is found */
    const char *family;  /* the user's word for it, or NULL */
    bool tentative;      /* a family that is in doubt is no error, and sets `undecided` */
} qd_origin;

/* Checks every name, shape and setting, but no values. Close it through `weights`. */
qd_checkpoint *qd_origin_open(qd_origin origin, qd_error *err);

/* The adapter's folder if that has a tokenizer, or else the model's. */
const char *qd_origin_tokenizer_folder(qd_origin origin);
/* The same for generation_config.json. */
const char *qd_origin_generation_folder(qd_origin origin);

/* Whether a folder has an adapter, and no model beside it. */
bool qd_origin_is_adapter(const char *folder);
