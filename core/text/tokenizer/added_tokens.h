/* Added tokens, such as <|mask|>, which are found in the text before it is cut into words. */
#pragma once

#include "core/base/view.h"
#include "core/text/tokenizer/id_map.h"

typedef struct {
    int32_t id;
    bool lstrip, rstrip; /* it swallows the white space on that side */
    bool single_word;    /* it does not count within a word */
} qd_added_token;

/* A trie. Start it zeroed. */
typedef struct {
    qd_id_map edges; /* (node, byte) to node, and (node, 256) to the token that ends there */
    bool first_bytes[256];
    qd_added_token *items;
    size_t count, capacity;
} qd_added_tokens;

void qd_added_tokens_add(qd_added_tokens *added, qd_view content, qd_added_token token);
void qd_added_tokens_free(qd_added_tokens *added);

/* Takes the text before the next added token off *rest into *before, and then the token itself.
 * Gives its id, or -1 when *before is all that was left. `whole` is the text that *rest ends. */
int32_t qd_added_tokens_next(const qd_added_tokens *added, qd_view whole, qd_view *rest,
                             qd_view *before);
