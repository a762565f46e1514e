#include "tests/unit/support.h"

#include "core/base/json.h"
#include "core/base/lines.h"
#include "core/text/corpus.h"
#include "core/text/former_field.h"

static qd_error err;

static void assert_text(const qd_text *text, const char *expected) {
    QD_AUTOFREE char *actual = qd_format("%.*s", (int)text->size, qd_text_view(text).bytes);
    assert_string_equal(actual, expected);
}

/* Checks the description, and gives the last row. */
static qd_corpus_row last_row(void **state, const char *content, const char *format, int rows) {
    const char *path = scratch_write(state, "corpus", (qd_view){content, strlen(content)});
    json_auto_t *about = qd_corpus_describe(path, NULL, NULL, &err);
    assert_ok(about, &err);
    assert_string_equal(qd_json_string(about, "format"), format);
    assert_int_equal(qd_json_integer(about, "rows"), rows);
    qd_corpus *corpus = qd_corpus_open(path, format, qd_json_string(about, "field"), &err);
    qd_corpus_row row = {0};
    assert_ok(corpus && qd_corpus_read(corpus, qd_corpus_size(corpus) - 1, &row, &err), &err);
    qd_corpus_free(corpus);
    return row;
}

static void how_a_file_was_saved_changes_nothing(void **state) {
    const char *cases[][2] = {
        {"one\ntwo\n", "text"},
        {"one\ntwo", "text"},
        {"\uFEFFone\r\n\r\ntwo \r\n \t\r\n", "text"},
        {"one\rtwo\r", "text"},
        {"Text, they say, is hard.\ntwo\n", "text"},
        {"[\n {\"text\": \"one\"},\n {\n  \"Text\": \"two\"\n }\n]\n", "json"},
        {"[\"one\",\"two\"]", "json"},
        {"{\n\"text\":\"one\"\n}\n{\n\"text\":\"two\"\n}", "json"},
        {"text\none, or so\n\"two\"", "csv"},
        {"\uFEFFid;Text \r\n1;\"o\r\nne\"\r\n;\r\n\r\n2;two\r\n", "csv"},
        {"My rows,\n\nid,text\n1,one\n2,two", "csv"},
        {"id, text\n1, \"o,ne\"\n2, two", "csv"},
        {"text\tid\n\"One,\" he said\t1\ntwo\t2", "tsv"},
        {"[Emma, 1816]\ntwo\n", "text"},
        {"{\\bf Note:} one\ntwo\n", "text"},
        {"{\"text\":\"one\"}\n{\"text\":null}\n{}\n{\"text\":\"two\"}", "jsonl"},
        {"{\"text\":\"one\"}\n{\"text\":\"two\"}", "jsonl"},
        {"\uFEFF\r\n {\"text\":\"one\"}\r\n{\"text\":\"\"}\r\n\uFEFF{\"text\":\"two\"}\r\n\r\n",
         "jsonl"},
    };
    for (size_t i = 0; i < QD_COUNT(cases); i++) {
        qd_corpus_row row = last_row(state, cases[i][0], cases[i][1], 2);
        assert_text(&row.text, "two");
        qd_row_free(&row);
    }
}

static void each_kind_of_row_gives_text_prompt_and_answer(void **state) {
    const char *cases[][4] = {
        {"{\"text\":\"t\",\"id\":100000000000000000000,\"prompt\":null}", "t", "", ""},
        {"{\"prompt\":\"p\"}", "p", "p", ""},
        {"{\"prompt\":\"p\",\"response\":\"r\"}", "p\nr", "p", ""},
        {"{\"instruction\":\"i\",\"input\":\"n\",\"output\":\"o\"}", "i\n\nn\no", "i\n\nn", ""},
        {"{\"instruction\":\"i\",\"context\":\"\",\"response\":\"o\"}", "i\no", "i", ""},
        {"{\"prompt\":\"p\",\"completion\":\" c\",\"answer\":42}", "p c", "p", "42"},
        {"{\"prompt\":\"p\",\"text\":\"t\",\"answer\":0.1}", "t", "p", "0.1"},
        {"{\"question\":\"q\",\"answer\":\"so\\n#### 7 \"}", "q\nso\n#### 7 ", "q", "7"},
    };
    for (size_t i = 0; i < QD_COUNT(cases); i++) {
        qd_corpus_row row = last_row(state, cases[i][0], "jsonl", 1);
        assert_text(&row.text, cases[i][1]);
        assert_text(&row.prompt, cases[i][2]);
        assert_text(&row.answer, cases[i][3]);
        qd_row_free(&row);
    }
    qd_corpus_row row = last_row(state, "{\"input_ids\":[0,5,9],\"text\":\"t\"}", "jsonl", 1);
    assert_ids(row.ids.ids, row.ids.count, IDS(0, 5, 9));
    qd_row_free(&row);
}

static void bad_files_are_refused_with_their_cause(void **state) {
    const struct {
        qd_view content;
        const char *cause;
    } cases[] = {
        {QD_VIEW(""), "empty"},
        {QD_VIEW("\uFEFF \n\n"), "empty"},
        {QD_VIEW("{\"text\":\"a\"}\r\n\r\n{\"text\":\"b"), "Line 3"},
        {QD_VIEW("{\"text\":\"a\"}\nprose\n"), "Line 2"},
        {QD_VIEW("{'text': 'a'}\n"), "not a JSON object"},
        {QD_VIEW("{text: \"a\"}\n"), "not a JSON object"},
        {QD_VIEW("[\n{\"text\":\"a\"},\n{\n\"text\":}]"), "Line 4"},
        {QD_VIEW("[\n{\"text\":\"a\"}"), "']' expected"},
        {QD_VIEW("id,text\n1,\"a\nb\"\n2,c,d\n"), "Line 4 of the corpus: It has 3 cells"},
        {QD_VIEW("id,text\n1,a\n2,\"b\n3,c\n"), "Line 3 of the corpus: A quotation mark"},
        {QD_VIEW("id,body\n1,a\n"), "?field="},
        {QD_VIEW("text,Text\na,b\n"), "Two columns"},
        {QD_VIEW("# rows\n{\"text\":\"a\"}\n"), "Line 2 of the corpus looks like JSON"},
        {QD_VIEW("// rows\n[\n{\n\"text\":\"a\"}]"), "Line 2 of the corpus looks like JSON"},
        {QD_VIEW("```csv\nid,text\n1,a\n```\n"), "Markdown fence"},
        {QD_VIEW("{\"content\":\"a\"}"), "\"content\""},
        {QD_VIEW("{\"messages\":[{\"role\":\"user\"}]}"), "Message 1"},
        {QD_VIEW("{\"text\":7}"), "\"text\" must be a string"},
        {QD_VIEW("{\"text\":\"a\",\"answer\":[]}"), "\"answer\""},
        {QD_VIEW("{\"input_ids\":[1,-100]}"), "input_ids"},
        {QD_VIEW("{\"input_ids\":[1.5]}"), "input_ids"},
        {QD_VIEW("fine\ncaf\xE9\n"), "Line 2 of the corpus: Its byte 4 (0xE9)"},
        {QD_VIEW("\xFF\xFEh\0i"), "UTF-16"},
        {QD_VIEW("h\0i\0"), "NUL"},
        {QD_VIEW("\x1F\x8B\x08\0\0\0\0\0\0\x03\x01\x40"), "cannot be unpacked"},
        {QD_VIEW("version https://git-lfs.github.com/spec/v1\n"), "Git LFS"},
    };
    for (size_t i = 0; i < QD_COUNT(cases); i++) {
        assert_null(
            qd_corpus_describe(scratch_write(state, "corpus", cases[i].content), NULL, NULL, &err));
        assert_mentions(&err, cases[i].cause);
    }
}

static void a_given_format_overrides_the_content(void **state) {
    const char *path = scratch_write(state, "corpus", QD_VIEW("{'not': json}\n"));
    json_auto_t *about = qd_corpus_describe(path, "text", NULL, &err);
    assert_true(qd_json_is(about, "format", "text"));
    assert_null(qd_corpus_describe(path, "xml", NULL, &err));
    assert_mentions(&err, "Use text, jsonl");
}

static void a_stored_corpus_is_pinned_to_its_former_column(void **state) {
#define CHAT "\"messages\":[{\"role\":\"user\",\"content\":\"m\"}]"
    const char *cases[][3] = {
        {"jsonl", "{\"prompt\":\"p\"," CHAT "}", "prompt"},
        {"jsonl", "{}\n{\"text\":\"t\"}\n{\"text\":\"t\"," CHAT "}", "text"},
        {"jsonl", "{\"prompt\":\"p\",\"Text\":\"t\"}", "prompt"},
        {"jsonl", "{\"question\":\"q\",\"context\":\"c\",\"answer\":1}", "question,answer"},
        {"csv", "Prompt,chosen\np,c", "prompt"},
        {"jsonl", "{\"prompt\":\"p\",\"completion\":\"c\"}", "none"},
        {"jsonl", "{\"question\":\"q\",\"answer\":\"a\"}", "none"},
        {"jsonl", "{" CHAT "}", "none"},
        {"jsonl", "{\"prompt\":\"p\"," CHAT "}\n{\"text\":\"t\"}", "none"},
        {"text", "{\"prompt\":\"p\"," CHAT "}", "none"},
    };
    for (size_t i = 0; i < QD_COUNT(cases); i++) {
        const char *path = scratch_write(state, "corpus", qd_view_of(cases[i][1]));
        const char *field = qd_corpus_former_field(path, cases[i][0]);
        assert_string_equal(field ? field : "none", cases[i][2]);
    }
}

static void a_row_may_reach_the_limit_but_not_pass_it(void **state) {
    QD_AUTOFREE char *line = memset(QD_NEW(char, QD_MAX_ROW_BYTES + 2), 'a', QD_MAX_ROW_BYTES);
    qd_corpus_row row = last_row(state, line, "text", 1);
    assert_int_equal(row.text.size, QD_MAX_ROW_BYTES);
    qd_row_free(&row);
    line[QD_MAX_ROW_BYTES] = 'a';
    const char *path = scratch_write(state, "corpus", (qd_view){line, QD_MAX_ROW_BYTES + 1});
    assert_null(qd_corpus_describe(path, NULL, NULL, &err));
    assert_int_equal(err.code, QD_TOO_LARGE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(how_a_file_was_saved_changes_nothing),
        scratch_test(each_kind_of_row_gives_text_prompt_and_answer),
        scratch_test(bad_files_are_refused_with_their_cause),
        scratch_test(a_given_format_overrides_the_content),
        scratch_test(a_stored_corpus_is_pinned_to_its_former_column),
        scratch_test(a_row_may_reach_the_limit_but_not_pass_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
