#include "tests/unit/support.h"

#include "core/base/json.h"
#include "core/text/tokenizer/tokenizer.h"

static qd_error err;

static qd_tokenizer *open_folder(const char *folder) {
    qd_tokenizer *tokenizer = qd_tokenizer_open(folder, &err);
    assert_ok(tokenizer, &err);
    return tokenizer;
}

static void assert_encodes(qd_tokenizer *tokenizer, qd_view text, const int32_t *expected,
                           size_t count) {
    qd_tokens tokens = {0};
    assert_ok(qd_tokenizer_encode(tokenizer, text.bytes, text.size, true, &tokens, &err), &err);
    assert_ids(tokens.ids, tokens.count, expected, count);
    free(tokens.ids);
}

static void assert_decodes(const qd_tokenizer *tokenizer, qd_view expected, const int32_t *ids,
                           size_t count) {
    size_t size;
    QD_AUTOFREE char *text = qd_tokenizer_decode(tokenizer, ids, count, &size);
    assert_int_equal(size, expected.size);
    assert_memory_equal(text, expected.bytes, size + 1);
}

static void assert_recorded_ids(const char *model) {
    QD_AUTOFREE char *folder = qd_format("models/%s", model);
    QD_AUTOFREE char *path = qd_format("models/expected/%s.json", model);
    qd_tokenizer *tokenizer = open_folder(folder);
    json_auto_t *expected = qd_json_load(path, JSON_ALLOW_NUL, &err);
    const json_t *cases = json_object_get(expected, "tokenize");
    assert_true(json_array_size(cases) > 0);
    for (size_t i = 0; i < 2 * json_array_size(cases); i++) { /* cold, then from the cache */
        const json_t *item = json_array_get(cases, i / 2);
        const json_t *list = json_object_get(item, "ids");
        QD_AUTOFREE int32_t *ids = QD_NEW(int32_t, json_array_size(list));
        for (size_t j = 0; j < json_array_size(list); j++)
            ids[j] = (int32_t)json_integer_value(json_array_get(list, j));
        assert_encodes(tokenizer, qd_view_member(item, "text"), ids, json_array_size(list));
    }
    assert_int_equal(qd_tokenizer_size(tokenizer), 1019);
    qd_tokenizer_free(tokenizer);
}

static void tokenizer_json_gives_the_recorded_ids(void **state) {
    (void)state;
    assert_recorded_ids("tiny-llada");
}

static void vocab_and_merges_give_the_recorded_ids(void **state) {
    (void)state;
    assert_recorded_ids("tiny-dream");
}

static void every_character_survives_a_round_trip(void **state) {
    (void)state;
    qd_view text = QD_VIEW("NUL \0 DEL \x7F soft\u00ADhyphen \u4E2D\u6587 \U0001F600\r\n\t end ");
    qd_tokenizer *tokenizer = open_folder("models/tiny-llada");
    qd_tokens tokens = {0};
    assert_ok(qd_tokenizer_encode(tokenizer, text.bytes, text.size, true, &tokens, &err), &err);
    qd_tokens_add(&tokens, IDS(1016, 1018, 1023, -1)); /* special, or without a token */
    assert_decodes(tokenizer, text, tokens.ids, tokens.count);
    assert_false(qd_tokenizer_encode(tokenizer, "caf\xE9", 4, true, &tokens, &err));
    assert_mentions(&err, "not UTF-8 at byte 4");
    free(tokens.ids);
    qd_tokenizer_free(tokenizer);
}

/* A small Llama 2, with the members of `change` merged in. ' stands for ". */
static qd_tokenizer *open_metaspace(void **state, const char *change) {
    QD_AUTOFREE char *text = qd_format(
        "[{'normalizer':{'type':'Sequence','normalizers':[{'type':'Prepend','prepend':'\u2581'},"
        "{'type':'Replace','pattern':{'String':' '},'content':'\u2581'}]},"
        "'added_tokens':[{'id':1,'content':'<s>','special':true}],"
        "'post_processor':{'type':'TemplateProcessing','special_tokens':{'<s>':{'ids':[1]}},"
        "'single':[{'SpecialToken':{'id':'<s>'}},{'Sequence':{'id':'A'}}]},"
        "'model':{'type':'BPE','byte_fallback':true,'unk_token':'<unk>','fuse_unk':true,"
        "'vocab':{'<unk>':0,'<s>':1,'\u2581':2,'a':3,'b':4,'aa':5,'\u2581b':6,'<0xC3>':7,"
        "'<0xA9>':8,'aaaa':9},'merges':['a a',['\u2581','b'],'aa aa']}},%s]",
        change);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_auto_t *pair = json_loads(text, 0, NULL);
    json_t *spec = json_array_get(pair, 0);
    assert_int_equal(json_object_update_recursive(spec, json_array_get(pair, 1)), 0);
    QD_AUTOFREE char *file = qd_json_text(spec);
    scratch_write(state, "tokenizer.json", (qd_view){file, strlen(file)});
    return qd_tokenizer_open(*state, &err);
}

static void metaspace_falls_back_to_bytes(void **state) {
    const char *spellings[] = {
        "{}", "{'normalizer':null,'pre_tokenizer':{'type':'Metaspace','replacement':'\u2581',"
              "'prepend_scheme':'first','split':false}}"};
    for (size_t i = 0; i < QD_COUNT(spellings); i++) {
        qd_tokenizer *tokenizer = open_metaspace(state, spellings[i]);
        assert_ok(tokenizer, &err);
        assert_encodes(tokenizer, QD_VIEW("b aaa\u00E9zz"), IDS(1, 6, 2, 5, 3, 7, 8, 0));
        assert_encodes(tokenizer, QD_VIEW("<s>"), IDS(1));
        assert_decodes(tokenizer, QD_VIEW("b aa\u00E9\uFFFD"), IDS(1, 6, 2, 5, 7, 8, 7));
        qd_tokenizer_free(tokenizer);
    }
}

static void an_appended_end_token_is_left_off(void **state) {
    qd_tokenizer *tokenizer =
        open_metaspace(state, "{'post_processor':{'single':[{'SpecialToken':{'id':'<s>'}},"
                              "{'Sequence':{}},{'SpecialToken':{'id':'</s>'}}]}}");
    assert_ok(tokenizer, &err);
    assert_encodes(tokenizer, QD_VIEW("b"), IDS(1, 6));
    qd_tokenizer_free(tokenizer);
}

static void only_added_tokens_may_lie_past_the_embedding(void **state) {
    qd_tokenizer *tokenizer =
        open_metaspace(state, "{'added_tokens':[{'id':10,'content':'[PAD]'}]}");
    json_auto_t *warnings = json_array();
    assert_ok(tokenizer && qd_tokenizer_check_fit(tokenizer, 11, warnings, &err), &err);
    assert_int_equal(json_array_size(warnings), 0);
    assert_ok(qd_tokenizer_check_fit(tokenizer, 10, warnings, &err), &err);
    assert_non_null(strstr(json_string_value(json_array_get(warnings, 0)), "[PAD]"));
    assert_false(qd_tokenizer_check_ids(tokenizer, IDS(9, 10), 10, &err));
    assert_mentions(&err, "[PAD]");
    assert_false(qd_tokenizer_check_fit(tokenizer, 9, NULL, &err));
    assert_mentions(&err, "belongs to these weights");
    qd_tokenizer_free(tokenizer);
}

static void added_tokens_follow_their_flags(void **state) {
    qd_tokenizer *tokenizer = open_metaspace(
        state, "{'normalizer':null,'post_processor':null,'added_tokens':["
               "{'id':10,'content':'<l>','lstrip':true},{'id':11,'content':'<r>','rstrip':true},"
               "{'id':12,'content':'ba','single_word':true},{'id':13,'content':'<l>>'}]}");
    assert_ok(tokenizer, &err);
    assert_encodes(tokenizer, QD_VIEW("a \n<l><r> \u00A0b<l>>"), IDS(3, 10, 11, 4, 13));
    assert_encodes(tokenizer, QD_VIEW("ba.bab"), IDS(12, 0, 4, 3, 4));
    qd_tokenizer_free(tokenizer);
}

static void a_word_of_a_million_letters_is_merged(void **state) {
    enum { LETTERS = 1 << 20 };
    qd_tokenizer *tokenizer = open_metaspace(state, "{'normalizer':null,'post_processor':null}");
    QD_AUTOFREE char *word = memset(QD_NEW(char, LETTERS), 'a', LETTERS);
    QD_AUTOFREE int32_t *expected = QD_NEW(int32_t, LETTERS / 4);
    for (int i = 0; i < LETTERS / 4; i++)
        expected[i] = 9;
    assert_encodes(tokenizer, (qd_view){word, LETTERS}, expected, LETTERS / 4);
    qd_tokenizer_free(tokenizer);
}

static void what_would_change_ids_is_refused_by_name(void **state) {
    const char *cases[][2] = {
        {"{'model':{'type':'Unigram'}}", "Unigram"},
        {"{'model':{'dropout':0.1}}", "dropout"},
        {"{'model':{'end_of_word_suffix':'</w>'}}", "end_of_word_suffix"},
        {"{'model':{'merges':['a a','b b']}}", "merge 2"},
        {"{'model':{'merges':[7]}}", "merge 1"},
        {"{'model':{'vocab':{'c':1e12}}}", "no valid id for \"c\""},
        {"{'added_tokens':[{'content':'<x>'}]}", "<x>"},
        {"{'normalizer':{'type':'Lowercase'}}", "Lowercase"},
        {"{'pre_tokenizer':{'type':'Punctuation'}}", "Punctuation"},
        {"{'pre_tokenizer':{'type':'Split','behavior':'Isolated','pattern':{'Regex':'a{1,3}+'}}}",
         "a{1,3}+"},
        {"{'post_processor':{'type':'RobertaProcessing'}}", "RobertaProcessing"},
        {"{'post_processor':{'single':[{'Sequence':{}},{'Sequence':{}}]}}", "TemplateProcessing"},
    };
    for (size_t i = 0; i < QD_COUNT(cases); i++) {
        assert_null(open_metaspace(state, cases[i][0]));
        assert_mentions(&err, cases[i][1]);
    }
}

static void side_files_complete_vocab_and_merges(void **state) {
    assert_null(qd_tokenizer_open(*state, &err));
    assert_mentions(&err, "There is no tokenizer");
    scratch_write(state, "tekken.json", QD_VIEW("{}"));
    assert_null(qd_tokenizer_open(*state, &err));
    assert_mentions(&err, "tekken.json lacks its pattern");
    scratch_write(state, "vocab.json", QD_VIEW("{\"a\":0,\"#\":1,\"##\":2,\"<|endoftext|>\":3}"));
    scratch_write(state, "merges.txt", QD_VIEW("\uFEFF#version: 0.2\r\n# #\r\n\r\n"));
    scratch_write(state, "tokenizer_config.json", QD_VIEW("{\"tokenizer_class\":\"Other\"}"));
    assert_null(qd_tokenizer_open(*state, &err));
    assert_mentions(&err, "class \"Other\"");

    scratch_write(state, "tokenizer_config.json",
                  QD_VIEW("{\"tokenizer_class\":\"GPT2Tokenizer\",\"add_bos_token\":true}"));
    scratch_write(state, "added_tokens.json", QD_VIEW("{\"<x>\":4}"));
    qd_tokenizer *tokenizer = open_folder(*state);
    assert_encodes(tokenizer, QD_VIEW("a##<x><|endoftext|>"), IDS(3, 0, 2, 4, 3));
    qd_tokenizer_free(tokenizer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tokenizer_json_gives_the_recorded_ids),
        cmocka_unit_test(vocab_and_merges_give_the_recorded_ids),
        cmocka_unit_test(every_character_survives_a_round_trip),
        scratch_test(metaspace_falls_back_to_bytes),
        scratch_test(an_appended_end_token_is_left_off),
        scratch_test(only_added_tokens_may_lie_past_the_embedding),
        scratch_test(added_tokens_follow_their_flags),
        scratch_test(a_word_of_a_million_letters_is_merged),
        scratch_test(what_would_change_ids_is_refused_by_name),
        scratch_test(side_files_complete_vocab_and_merges),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
