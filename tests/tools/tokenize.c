/* tokenize FOLDER: reads one JSON string a line, and answers each with a line that holds its ids,
 * those ids decoded, and the seconds that encoding took. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/text/tokenizer/tokenizer.h"

static bool answer(qd_tokenizer *tokenizer, const json_t *text, qd_error *err) {
    qd_tokens tokens = {0};
    clock_t start = clock();
    bool ok = qd_tokenizer_encode(tokenizer, json_string_value(text), json_string_length(text),
                                  true, &tokens, err);
    double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    if (ok) {
        json_t *ids = json_array();
        for (size_t i = 0; i < tokens.count; i++)
            json_array_append_new(ids, json_integer(tokens.ids[i]));
        size_t size;
        QD_AUTOFREE char *decoded = qd_tokenizer_decode(tokenizer, tokens.ids, tokens.count, &size);
        json_auto_t *line =
            json_pack("{s:o,s:s%,s:f}", "ids", ids, "text", decoded, size, "seconds", seconds);
        json_dumpf(line, stdout, JSON_COMPACT);
        putchar('\n');
    }
    free(tokens.ids);
    return ok;
}

int main(int argc, char **argv) {
    qd_error err = {.message = "usage: tokenize FOLDER < strings.jsonl"};
    qd_tokenizer *tokenizer = argc == 2 ? qd_tokenizer_open(argv[1], &err) : NULL;
    bool ok = tokenizer != NULL;
    json_t *text;
    size_t flags = JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DISABLE_EOF_CHECK;
    while (ok && (text = json_loadf(stdin, flags, NULL))) {
        ok = answer(tokenizer, text, &err);
        json_decref(text);
    }
    qd_tokenizer_free(tokenizer);
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    return !ok;
}
