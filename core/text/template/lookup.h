/* Attributes, items and slices, as Jinja's immutable sandbox looks them up. */
#pragma once

#include "core/text/template/value.h"

/* value.name: a method if there is one, else the item. */
qd_value qd_value_attribute(qd_sandbox *box, qd_value value, qd_view name);
/* value[key]: the item if there is one, else a method. */
qd_value qd_value_item(qd_sandbox *box, qd_value value, qd_value key);
/* A bound may be absent or None. */
qd_value qd_value_slice(qd_sandbox *box, qd_value value, qd_value start, qd_value stop,
                        qd_value step);
