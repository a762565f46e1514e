#include "core/text/tokenizer/tokens.h"

#include "core/base/memory.h"

void qd_tokens_add(qd_tokens *tokens, const int32_t *ids, size_t count) {
    if (tokens->count + count > tokens->capacity)
        tokens->ids = qd_grow(tokens->ids, &tokens->capacity, tokens->count + count, sizeof *ids);
    for (size_t i = 0; i < count; i++)
        tokens->ids[tokens->count++] = ids[i];
}
