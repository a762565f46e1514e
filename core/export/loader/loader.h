/* The text of quantd_loader.py, which artifacts of the format `quantd` carry. No zero ends it. */
#pragma once

#include <stddef.h>

extern const unsigned char qd_loader_source[];
extern const size_t qd_loader_size;
