/* A tokenizer. The parts are a text to encode, then the files below. */
#include "core/text/tokenizer/tokenizer.h"

#include "tests/fuzz/support.h"

static void check_encoding(qd_tokenizer *tokenizer, qd_view text) {
    qd_error err = {0};
    qd_tokens cold = {0}, cached = {0};
    if (accepted(qd_tokenizer_encode(tokenizer, text.bytes, text.size, true, &cold, &err), &err)) {
        bool again = qd_tokenizer_encode(tokenizer, text.bytes, text.size, true, &cached, &err);
        assert(again && cached.count == cold.count);
        for (size_t i = 0; i < cold.count; i++)
            assert(cold.ids[i] == cached.ids[i] && cold.ids[i] >= 0 &&
                   cold.ids[i] < qd_tokenizer_size(tokenizer));
        size_t size;
        QD_AUTOFREE char *decoded = qd_tokenizer_decode(tokenizer, cold.ids, cold.count, &size);
        assert(qd_view_valid((qd_view){decoded, size}) == size);
    }
    free(cold.ids);
    free(cached.ids);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    const char *const names[] = {
        "tokenizer.json",    "tokenizer_config.json",   "vocab.json",      "merges.txt",
        "added_tokens.json", "special_tokens_map.json", "tokenizer.model", "tekken.json"};
    qd_view input = {(const char *)bytes, size}, part = next_part(&input);
    for (size_t i = 0; i < QD_COUNT(names); i++)
        scratch_file(names[i], next_part(&input));
    qd_error err = {0};
    qd_tokenizer *tokenizer = qd_tokenizer_open(scratch_folder(), &err);
    if (!accepted(tokenizer, &err))
        return 0;
    /* Copies of their own exact size, so that reading past the end is seen. */
    qd_text mended = {0};
    qd_text_add_mended(&mended, part);
    const qd_view texts[] = {part, qd_text_view(&mended)};
    for (size_t i = 0; i < QD_COUNT(texts); i++) {
        QD_AUTOFREE char *copy = memcpy(QD_NEW(char, texts[i].size), texts[i].bytes, texts[i].size);
        check_encoding(tokenizer, (qd_view){copy, texts[i].size});
    }
    free(mended.bytes);
    qd_tokenizer_free(tokenizer);
    return 0;
}
