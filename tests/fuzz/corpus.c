/* A corpus. The parts are ?format=, ?field= and the file. What an upload accepts, a job must read,
 * and find the same rows in. */
#include "core/text/corpus.h"

#include "tests/fuzz/support.h"

static bool is_utf8(const qd_text *text) {
    return qd_view_valid(qd_text_view(text)) == text->size;
}

static void check_rows(const char *path, const json_t *about) {
    qd_error err = {0};
    qd_corpus *corpus =
        qd_corpus_open(path, qd_json_string(about, "format"), qd_json_string(about, "field"), &err);
    assert(corpus);
    qd_corpus_row row = {0};
    json_int_t filled = 0;
    for (int32_t i = 0; i < qd_corpus_size(corpus); i++) {
        bool read = qd_corpus_read(corpus, i, &row, &err);
        assert(read && is_utf8(&row.text) && is_utf8(&row.prompt) && is_utf8(&row.answer));
        for (size_t k = 0; k < row.ids.count; k++)
            assert(row.ids.ids[k] >= 0);
        filled += !qd_row_is_empty(&row);
    }
    assert(filled == qd_json_integer(about, "rows"));
    qd_row_free(&row);
    qd_corpus_free(corpus);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    setenv("QUANTD_DUCKDB", "/dev/null", true); /* Parquet's parser is DuckDB's, not ours */
    qd_view input = {(const char *)bytes, size};
    QD_AUTOFREE char *format = next_string(&input);
    QD_AUTOFREE char *field = next_string(&input);
    if (!input.size || (field && field[qd_view_valid(qd_view_of(field))])) /* as a query is UTF-8 */
        return 0;
    const char *path = scratch_file("corpus", input);
    qd_error err = {0};
    json_auto_t *about = qd_corpus_describe(path, format, field, &err);
    if (accepted(about, &err))
        check_rows(path, about);
    return 0;
}
