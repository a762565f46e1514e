/* Python's operators, by their symbols. */
#pragma once

#include "core/text/template/value.h"

/* + - * / // % and Jinja's ~. */
qd_value qd_value_calculate(qd_sandbox *box, qd_view symbol, qd_value a, qd_value b);
/* == != < <= > >=, "in" and "not in". */
bool qd_value_compare(qd_sandbox *box, qd_view symbol, qd_value a, qd_value b);
