/* The result, on standard output. */
#pragma once

#include <jansson.h>

/* `outcome` is what --json prints. */
void qd_summary_print(const json_t *outcome);
void qd_summary_print_json(const json_t *outcome);
