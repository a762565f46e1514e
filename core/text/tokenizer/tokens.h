/* Lists of token ids. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A growing list. Start it zeroed, and free `ids`. */
typedef struct {
    int32_t *ids;
    size_t count, capacity;
} qd_tokens;

void qd_tokens_add(qd_tokens *tokens, const int32_t *ids, size_t count);
