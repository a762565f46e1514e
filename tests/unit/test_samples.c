#include "tests/unit/support.h"

#include "core/base/file.h"
#include "core/text/samples.h"

/* The tokenizer below has one token for each of "abcd\n", and BOS. */
enum { A, B, C, D, NEWLINE, BOS, END, VOCABULARY = 2000 };

static qd_error err;
static qd_corpus *corpus;
static qd_tokenizer *tokenizer;
static qd_samples samples;
static qd_prompts prompts;

static int tear_down(void **state) {
    qd_corpus_free(corpus);
    qd_tokenizer_free(tokenizer);
    free(samples.ids);
    qd_prompts_free(&prompts);
    corpus = NULL;
    tokenizer = NULL;
    samples.ids = NULL;
    return scratch_remove(state);
}

static qd_selection select_file(const char *path, const char *tokenizer_folder) {
    qd_corpus_free(corpus);
    qd_tokenizer_free(tokenizer);
    corpus = qd_corpus_open(path, NULL, NULL, &err);
    tokenizer = qd_tokenizer_open(tokenizer_folder, &err);
    assert_ok(corpus && tokenizer, &err);
    return (qd_selection){corpus, tokenizer, .vocabulary = VOCABULARY, .end_token = END,
                          .model_folder = tokenizer_folder};
}

static qd_selection select_rows(void **state, qd_view content) {
    scratch_write(state, "vocab.json",
                  QD_VIEW("{\"a\":0,\"b\":1,\"c\":2,\"d\":3,\"\u010A\":4,\"<|endoftext|>\":5,"
                          "\"x\":7,\"xx\":8}"));
    scratch_write(state, "merges.txt", QD_VIEW("x x"));
    scratch_write(state, "tokenizer_config.json",
                  QD_VIEW("{\"tokenizer_class\":\"GPT2Tokenizer\",\"add_bos_token\":true}"));
    return select_file(scratch_write(state, "corpus", content), *state);
}

/* Row i holds the ids 2 (i % distinct) and 2 (i % distinct) + 1. */
static qd_selection select_numbered(void **state, int rows, int distinct) {
    qd_text content = {0};
    for (int i = 0; i < rows; i++) {
        int first = 2 * (i % distinct);
        QD_AUTOFREE char *line =
            qd_format("{\"n\":%d,\"input_ids\":[%d,%d]}\n", i, first, first + 1);
        qd_text_add(&content, (qd_view){line, strlen(line)});
    }
    qd_selection from = select_rows(state, qd_text_view(&content));
    free(content.bytes);
    return from;
}

/* Gives the number of tokens. */
static size_t pack(qd_selection from, int32_t count, int32_t length) {
    free(samples.ids);
    assert_ok(qd_samples_pack(&samples, from, count, length, &err), &err);
    return (size_t)samples.count * (size_t)samples.length;
}

static void documents_are_closed_packed_and_split(void **state) {
    qd_selection from =
        select_rows(state, QD_VIEW("{\"text\":\"a\"}\n{\"prompt\":\"bc\",\"completion\":\"dab\"}\n"
                                   "{\"text\":\"\"}\n{\"text\":\"d\"}"));
    size_t size = pack(from, 9, 5);
    assert_ids(samples.ids, size, IDS(BOS, A, END, BOS, B, BOS, C, D, A, B, BOS, END, BOS, D, END));
    assert_int_equal(samples.rows_used, 3);
    assert_int_equal(samples.rows_split, 1);
    assert_int_equal(samples.rows_cut, 0);
    assert_int_equal(samples.rows_dropped, 1);
}

static void what_is_cut_and_dropped_is_counted(void **state) {
    qd_selection from =
        select_rows(state, QD_VIEW("{\"input_ids\":[0,1,2,3,0,1]}\n{\"input_ids\":[2]}\n"));
    assert_int_equal(pack(from, 9, 4), 4);
    assert_true(samples.rows_used == 1 && samples.rows_cut == 1 && samples.rows_dropped == 1);
    assert_true(samples.tokens_cut == 2 && samples.tokens_dropped == 1);

    pack(select_rows(state, QD_VIEW("abcda\nbb\n")), 1, 3);
    assert_true(samples.rows_cut == 1 && samples.tokens_cut == 3 && samples.rows_dropped == 0);
}

static void a_conversation_has_only_the_tokens_of_its_template(void **state) {
    qd_selection from =
        select_rows(state, QD_VIEW("{\"conversations\":[{\"from\":\"human\",\"value\":\"a\"},"
                                   "{\"from\":\"gpt\",\"value\":\"b\"}]}"));
    qd_samples none;
    assert_false(qd_samples_pack(&none, from, 1, 9, &err));
    assert_mentions(&err, "chat template");
    assert_int_equal(err.code, QD_INVALID);

    scratch_write(state, "chat_template.jinja",
                  QD_VIEW("{% for m in messages %}{{ 'c' if m.role == 'user' else 'd' }}"
                          "{{ m.content }}{% endfor %}{{ 'd' if add_generation_prompt else '' }}"));
    size_t size = pack(from, 1, 9);
    assert_ids(samples.ids, size, IDS(C, A, D, B));
    assert_ok(qd_prompts_take(&prompts, from, 1, 1, 9, &err), &err);
    assert_ids(prompts.items[0].tokens.ids, prompts.items[0].tokens.count, IDS(C, A, D));
}

static void a_small_corpus_gives_one_short_sample(void **state) {
    size_t size = pack(select_rows(state, QD_VIEW("ab\r\nc\r\n")), 4, 100);
    assert_ids(samples.ids, size, IDS(BOS, A, B, NEWLINE, NEWLINE, C));
    assert_int_equal(samples.count, 1);
    assert_int_equal(samples.rows_used, 2);
    assert_int_equal(samples.rows_split, 0);
}

static void text_in_order_is_the_file_tokenized_whole(void **state) {
    (void)state;
    const char *path = "corpora/prose-test.txt";
    size_t size = pack(select_file(path, "models/tiny-llada"), 128, 256);
    qd_mapping file;
    qd_tokens whole = {0};
    assert_ok(
        qd_mapping_open(&file, path, &err) &&
            qd_tokenizer_encode(tokenizer, (const char *)file.bytes, file.size, true, &whole, &err),
        &err);
    assert_ids(samples.ids, size, whole.ids, (size_t)128 * 256);
    free(whole.ids);
    qd_mapping_close(&file);
}

static void shuffled_text_runs_on_from_a_seeded_place(void **state) {
    qd_selection from = select_rows(state, QD_VIEW("a\nb\nc\nd\n"));
    from.shuffle = true;
    bool started[4] = {false};
    for (from.seed = 0; from.seed < 40; from.seed++) {
        size_t size = pack(from, 1, 5);
        int32_t first = samples.ids[1];
        started[first] = true;
        if (first != D)
            assert_ids(samples.ids, size, IDS(BOS, first, NEWLINE, NEWLINE, first + 1));
        size = pack(from, 1, 100);
        int letters[VOCABULARY] = {0};
        for (size_t i = 0; i < size; i++)
            letters[samples.ids[i]]++;
        assert_true(letters[A] == 1 && letters[B] == 1 && letters[C] == 1 && letters[D] == 1);
    }
    assert_true(started[A] && started[B] && started[C] && started[D]);
}

static void ids_are_used_as_given_and_only_once(void **state) {
    qd_selection from = select_numbered(state, 300, 300);
    size_t size = pack(from, 2, 2);
    assert_ids(samples.ids, size, IDS(0, 1, 2, 3));
    from.shuffle = true;
    assert_int_equal(pack(from, 1000, 3), 600); /* the halves of split rows come last */
    bool seen[600] = {false};
    for (size_t i = 0; i < 600; i++) {
        assert_false(seen[samples.ids[i]]);
        seen[samples.ids[i]] = true;
    }
    assert_int_equal(samples.rows_used, 300);
    assert_int_equal(samples.rows_split, 150);

    from.shuffle = false;
    from.vocabulary = 5;
    qd_samples none;
    assert_false(qd_samples_pack(&none, from, 9, 2, &err));
    assert_mentions(&err, "Line 3 of the corpus: Token id 5");
}

/* Checks that the two parts share no row and leave none out, and gives the held-out rows. */
static int32_t hold_out(qd_selection from) {
    bool held_out[VOCABULARY] = {false};
    from.part = QD_HELD_OUT_ROWS;
    size_t size = pack(from, 10000, 2);
    int32_t rows = samples.count;
    for (size_t i = 0; i < size; i++)
        held_out[samples.ids[i]] = true;
    from.part = QD_CALIBRATION_ROWS;
    from.shuffle = true;
    size = pack(from, 10000, 2);
    for (size_t i = 0; i < size; i++)
        assert_false(held_out[samples.ids[i]]);
    assert_int_equal(rows + samples.count, qd_corpus_size(corpus));
    return rows;
}

static void about_a_tenth_is_held_out_and_equal_rows_stay_together(void **state) {
    assert_in_range(hold_out(select_numbered(state, 2000, 1000)), 140, 260);
    assert_int_equal(hold_out(select_numbered(state, 3, 1)), 0);
    for (int rows = 2; rows < 8; rows++)
        assert_in_range(hold_out(select_numbered(state, rows, rows)), 1, rows - 1);
}

static void assert_prompt(int index, const int32_t *expected, size_t count) {
    assert_ids(prompts.items[index].tokens.ids, prompts.items[index].tokens.count, expected, count);
}

static void prompts_are_a_rows_own_or_the_start_of_a_long_text(void **state) {
    qd_selection from =
        select_rows(state, QD_VIEW("{\"text\":\"a\"}\n{\"text\":\"bcda\"}\n"
                                   "{\"question\":\"abcd\",\"answer\":\"c #### 12\"}\n"
                                   "{\"prompt\":\"d\"}\n{\"input_ids\":[9,8,7,6]}\n"));
    assert_ok(qd_prompts_take(&prompts, from, 9, 3, 4, &err), &err);
    assert_int_equal(prompts.count, 5);
    assert_int_equal(prompts.cut, 1);
    assert_int_equal(prompts.tokens_cut, 1);
    assert_prompt(0, IDS(BOS, B, C));
    assert_prompt(1, IDS(BOS, B, C, D));
    assert_prompt(2, IDS(BOS, D));
    assert_prompt(3, IDS(9, 8, 7));
    assert_prompt(4, IDS(BOS, A));
    assert_null(prompts.items[0].answer);
    assert_string_equal(prompts.items[1].answer, "12");
}

#define samples_test(test) cmocka_unit_test_setup_teardown(test, scratch_make, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        samples_test(documents_are_closed_packed_and_split),
        samples_test(what_is_cut_and_dropped_is_counted),
        samples_test(a_conversation_has_only_the_tokens_of_its_template),
        samples_test(a_small_corpus_gives_one_short_sample),
        samples_test(text_in_order_is_the_file_tokenized_whole),
        samples_test(shuffled_text_runs_on_from_a_seeded_place),
        samples_test(ids_are_used_as_given_and_only_once),
        samples_test(about_a_tenth_is_held_out_and_equal_rows_stay_together),
        samples_test(prompts_are_a_rows_own_or_the_start_of_a_long_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
