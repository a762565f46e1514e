/* Random text through tokenizers and back. */
#include "tests/unit/support.h"

#include <stdio.h>
#include <utf8proc.h>

#include "core/text/tokenizer/spec.h"
#include "core/text/tokenizer/tokenizer.h"
#include "tests/unit/draw.h"

static qd_error err;

/* Pieces that split rules treat specially, among characters from all of Unicode. */
static qd_text draw_text(void) {
    const char *const pieces[] = {" ",   "  ",     "\n",     "\r\n",   "\t",     "the", "'s", "'LL",
                                  "123", "\u0301", "\u00A0", "\u1100", "\u1161", "<|",  "."};
    const int32_t ends[] = {0x80, 0x80, 0x800, 0x10000, 0x110000};
    qd_text text = {0};
    for (int count = draw_below(40); count > 0; count--) {
        uint8_t bytes[4];
        int32_t point = draw_below(DRAW_FROM(ends));
        if (draw_below(2))
            qd_text_add(&text, qd_view_of(DRAW_FROM(pieces)));
        else if (utf8proc_codepoint_valid(point) && point != 0x2581) /* that decodes as a space */
            qd_text_add(&text,
                        (qd_view){(char *)bytes, (size_t)utf8proc_encode_char(point, bytes)});
    }
    return text;
}

/* `form` is the tokenizer's normal form. Frees the tokenizer. */
static void check_round_trips(qd_tokenizer *tokenizer, utf8proc_option_t form) {
    assert_ok(tokenizer, &err);
    for (int trial = 0; trial < 5000; trial++) {
        qd_text owned = draw_text();
        qd_view text = qd_text_view(&owned);
        qd_tokens tokens = {0};
        assert_ok(qd_tokenizer_encode(tokenizer, text.bytes, text.size, true, &tokens, &err), &err);
        size_t size;
        QD_AUTOFREE char *found = qd_tokenizer_decode(tokenizer, tokens.ids, tokens.count, &size);
        QD_AUTOFREE uint8_t *wanted = NULL;
        assert_int_equal(size, utf8proc_map((const uint8_t *)text.bytes,
                                            (utf8proc_ssize_t)text.size, &wanted, form));
        assert_memory_equal(found, wanted, size);
        free(tokens.ids);
        free(owned.bytes);
    }
    qd_tokenizer_free(tokenizer);
}

static void byte_level_gives_back_the_normal_form(void **state) {
    (void)state;
    const utf8proc_option_t nfc = UTF8PROC_COMPOSE | UTF8PROC_STABLE;
    check_round_trips(qd_tokenizer_open("models/tiny-llada", &err), nfc);
    check_round_trips(qd_tokenizer_open("models/tiny-dream", &err), nfc);
}

static void add_name(json_t *vocab, const char *name) {
    if (!json_object_get(vocab, name))
        json_object_set_new(vocab, name, json_integer((json_int_t)json_object_size(vocab)));
}

enum { LETTERS = 4, MERGES = 30 };

/* A Llama 2 with random merges. `names` gets its letters, and then what each merge makes. */
static json_t *draw_spec(json_t *names) {
    const char *const letters[LETTERS] = {QD_METASPACE, "t", "h", "e"};
    json_t *vocab = json_object(), *merges = json_array();
    for (int i = 0; i < LETTERS + MERGES;) {
        const char *left = i < LETTERS
                               ? letters[i]
                               : json_string_value(json_array_get(names, (size_t)draw_below(i)));
        const char *right =
            i < LETTERS
                ? ""
                : json_string_value(json_array_get(names, (size_t)draw_below(1 + draw_below(i))));
        QD_AUTOFREE char *name = qd_format("%s%s", left, right);
        if (json_object_get(vocab, name))
            continue;
        add_name(vocab, name);
        json_array_append_new(names, json_string(name));
        if (i++ >= LETTERS)
            json_array_append_new(merges, json_pack("[ss]", left, right));
    }
    for (int byte = 0; byte < 256; byte++) {
        char name[8];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        add_name(vocab, name);
    }
    return json_pack("{s{ss s[{ssss}{ss s{ss} ss}]} s{so so sb ss}}", "normalizer", "type",
                     "Sequence", "normalizers", "type", "Prepend", "prepend", QD_METASPACE, "type",
                     "Replace", "pattern", "String", " ", "content", QD_METASPACE, "model", "vocab",
                     vocab, "merges", merges, "byte_fallback", true, "unk_token", "<0x00>");
}

static void metaspace_gives_back_the_text(void **state) {
    (void)state;
    json_auto_t *names = json_array(), *spec = draw_spec(names);
    check_round_trips(qd_tokenizer_new(spec, &err), 0);
}

/* BPE as it is defined: the first merge that applies, at its leftmost place, until none does. */
static size_t merge_slowly(int32_t *ids, size_t count, const json_t *model) {
    const json_t *vocab = json_object_get(model, "vocab");
    for (int32_t rank = 0; rank < MERGES; rank++) {
        const json_t *pair = json_array_get(json_object_get(model, "merges"), (size_t)rank);
        json_int_t left = qd_json_integer(vocab, json_string_value(json_array_get(pair, 0)));
        json_int_t right = qd_json_integer(vocab, json_string_value(json_array_get(pair, 1)));
        for (size_t i = 0; i + 1 < count; i++)
            if (ids[i] == left && ids[i + 1] == right) {
                memmove(ids + i, ids + i + 1, (count - i - 1) * sizeof *ids);
                ids[i] = LETTERS + rank;
                return merge_slowly(ids, count - 1, model);
            }
    }
    return count;
}

static void merging_follows_its_definition(void **state) {
    (void)state;
    for (int trial = 0; trial < 40; trial++) {
        json_auto_t *names = json_array(), *spec = draw_spec(names);
        qd_tokenizer *tokenizer = qd_tokenizer_new(spec, &err);
        assert_ok(tokenizer, &err);
        for (int word = 0; word < 100; word++) {
            char text[50];
            int32_t ids[sizeof text + 1] = {0}; /* after the metaspace that is put in front */
            size_t size = 1 + (size_t)draw_below(sizeof text);
            for (size_t i = 0; i < size; i++)
                text[i] = " the"[ids[i + 1] = draw_below(LETTERS)];
            qd_tokens tokens = {0};
            assert_ok(qd_tokenizer_encode(tokenizer, text, size, false, &tokens, &err), &err);
            assert_ids(tokens.ids, tokens.count, ids,
                       merge_slowly(ids, size + 1, json_object_get(spec, "model")));
            free(tokens.ids);
        }
        qd_tokenizer_free(tokenizer);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(byte_level_gives_back_the_normal_form),
        cmocka_unit_test(metaspace_gives_back_the_text),
        cmocka_unit_test(merging_follows_its_definition),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
