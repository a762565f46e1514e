/* The "normalizer" of tokenizer.json: Unicode forms, Prepend, and Replace of a fixed string. */
#pragma once

#include "core/base/error.h"
#include "core/base/view.h"

typedef struct qd_normalizer qd_normalizer;

qd_normalizer *qd_normalizer_new(json_t *spec, qd_error *err);
void qd_normalizer_free(qd_normalizer *normalizer);

/* Whether it puts something in front of a text. */
bool qd_normalizer_prepends(const qd_normalizer *normalizer);

/* Changes *text, which is valid UTF-8, to its normal form. That lasts until the next call. */
bool qd_normalizer_apply(qd_normalizer *normalizer, qd_view *text, qd_error *err);
