/* Values as text: Python's str and json.dumps. */
#pragma once

#include "core/text/template/value.h"

typedef struct {
    bool ensure_ascii, sort_keys;
    const qd_view *indent; /* NULL: one line */
    qd_view after_item, after_key;
} qd_json_style;

qd_view qd_value_print(qd_sandbox *box, qd_value value);
qd_view qd_value_print_json(qd_sandbox *box, qd_value value, const qd_json_style *style);
