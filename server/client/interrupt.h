/* Ctrl-C and SIGTERM, as a flag that long work looks at. A second one ends the process at once. */
#pragma once

#include "core/base/error.h"

void qd_interrupt_catch(void);
bool qd_interrupted(void);
/* Fails once the flag is up. */
bool qd_interrupt_check(qd_error *err);
