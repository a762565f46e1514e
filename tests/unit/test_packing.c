/* What is packed comes back: codes from words, tensors from a file, and rows from samples. */
#include "tests/unit/support.h"

#include "core/checkpoint/safetensors.h"
#include "core/text/samples.h"
#include "kernels/math/pack.h"
#include "tests/unit/draw.h"

static qd_error err;

static void codes_are_one_bit_stream(void **state) {
    (void)state;
    for (int trial = 0; trial < 5000; trial++) {
        int bits = 1 + draw_below(8), count = 1 + draw_below(100);
        int64_t word_count = qd_packed_words(count, bits);
        assert_in_range(32 * word_count - (int64_t)count * bits, 0, 31);
        QD_AUTOFREE uint8_t *codes = QD_NEW(uint8_t, count);
        QD_AUTOFREE uint32_t *words = QD_NEW(uint32_t, word_count);
        for (int k = 0; k < count; k++)
            codes[k] = (uint8_t)draw_below(1 << bits);
        for (int64_t i = 0; i < word_count; i++)
            words[i] = qd_pack_word(codes, count, bits, i);
        for (int at = 0; at < 32 * word_count; at++)
            assert_int_equal(words[at / 32] >> at % 32 & 1,
                             at < count * bits ? codes[at / bits] >> at % bits & 1 : 0);
        for (int k = 0; k < count; k++)
            assert_int_equal(qd_unpack_code(words, bits, k), codes[k]);
    }
}

static void tensors_come_back_aligned(void **state) {
    const char *const dtypes[] = {"F64", "F32", "BF16", "U8"};
    const char *const names[] = {"b", "a.0", "a", "\"\\", "\u00E9"};
    uint8_t bytes[4096];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (uint8_t)draw_below(256);
    QD_AUTOFREE char *path = qd_format("%s/file", (char *)*state);
    json_auto_t *metadata = json_object();
    for (int trial = 0; trial < 40; trial++) {
        qd_tensor made[QD_COUNT(names)];
        size_t count = (size_t)draw_below(QD_COUNT(names) + 1);
        for (qd_tensor *t = made; t < made + count; t++) {
            *t = (qd_tensor){names[t - made], DRAW_FROM(dtypes)};
            t->bytes = bytes + draw_below(2048);
            t->size = qd_dtype_size(t->dtype);
            for (int rank = draw_below(QD_MAX_RANK + 1); t->rank < rank; t->rank++)
                t->size *= (size_t)(t->shape[t->rank] = draw_below(4));
        }
        qd_tensors read = {0};
        assert_ok(qd_safetensors_write(path, made, count, metadata, &err), &err);
        assert_ok(qd_tensors_add_file(&read, path, &err), &err);
        assert_int_equal(read.count, count);
        for (const qd_tensor *t = made; t < made + count; t++) {
            const qd_tensor *found = qd_tensors_find(&read, t->name);
            assert_string_equal(found->dtype, t->dtype);
            assert_true(found->rank == t->rank && found->size == t->size);
            assert_memory_equal(found->shape, t->shape, sizeof t->shape);
            assert_memory_equal(found->bytes, t->bytes, t->size);
            assert_int_equal((uintptr_t)found->bytes % qd_dtype_size(t->dtype), 0);
        }
        qd_tensors_close(&read);
    }
}

enum { MAX_ROWS = 12, ROW_IDS = 64 };

/* Row r has the ids from r * ROW_IDS on, so an id tells where it came from. */
static qd_corpus *draw_corpus(void **state, int32_t sizes[MAX_ROWS]) {
    json_auto_t *rows = json_array();
    for (int32_t row = 0, count = 1 + draw_below(MAX_ROWS); row < count; row++) {
        json_t *ids = json_array();
        sizes[row] = 1 + draw_below(1 + draw_below(ROW_IDS));
        for (int32_t i = 0; i < sizes[row]; i++)
            json_array_append_new(ids, json_integer(row * ROW_IDS + i));
        json_array_append_new(rows, ids);
    }
    QD_AUTOFREE char *text = json_dumps(rows, 0);
    qd_corpus *corpus =
        qd_corpus_open(scratch_write(state, "corpus", qd_view_of(text)), "json", NULL, &err);
    assert_ok(corpus, &err);
    return corpus;
}

static void check_samples(qd_selection from, const int32_t sizes[MAX_ROWS]) {
    int32_t count = 1 + draw_below(8), length = 1 + draw_below(40), total = 0;
    for (int row = 0; row < MAX_ROWS; row++)
        total += sizes[row];
    qd_samples samples;
    assert_ok(qd_samples_pack(&samples, from, count, length, &err), &err);
    assert_int_equal(samples.length, QD_MIN(length, total));
    assert_int_equal(samples.count, QD_MIN(count, total / samples.length));
    int32_t taken[MAX_ROWS] = {0};
    for (int32_t i = 0; i < samples.count * samples.length; i++)
        assert_int_equal(samples.ids[i] % ROW_IDS, taken[samples.ids[i] / ROW_IDS]++);
    int64_t used = 0, cut = 0, tokens_cut = 0;
    for (int row = 0; row < MAX_ROWS; row++) {
        used += taken[row] > 0;
        cut += taken[row] && taken[row] < sizes[row];
        tokens_cut += taken[row] ? sizes[row] - taken[row] : 0;
    }
    assert_int_equal(samples.rows_used, used);
    assert_int_equal(samples.rows_cut, cut);
    assert_int_equal(samples.tokens_cut, tokens_cut);
    free(samples.ids);
}

static void samples_use_each_token_once_and_in_order(void **state) {
    qd_selection from = {.tokenizer = qd_tokenizer_open("models/tiny-llada", &err),
                         .vocabulary = MAX_ROWS * ROW_IDS,
                         .end_token = -1};
    assert_ok(from.tokenizer, &err);
    for (int trial = 0; trial < 40; trial++) {
        int32_t sizes[MAX_ROWS] = {0};
        from.corpus = draw_corpus(state, sizes);
        for (from.seed = 0; from.seed < 50; from.seed++) {
            from.shuffle = draw_below(2);
            check_samples(from, sizes);
        }
        qd_corpus_free(from.corpus);
    }
    qd_tokenizer_free(from.tokenizer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(codes_are_one_bit_stream),
        scratch_test(tensors_come_back_aligned),
        scratch_test(samples_use_each_token_once_and_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
