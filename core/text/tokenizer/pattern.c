#include "core/text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "core/base/memory.h"
#include "core/text/tokenizer/spec.h"

struct qd_pattern {
    pcre2_code *code;
    pcre2_match_data *match;
    const PCRE2_SIZE *ends;
};

/* Translates the escape that starts `rest`. Gives the bytes that it took, or 0 to refuse it. */
static size_t translate_escape(qd_text *out, qd_view rest) {
    if (rest.size < 2 || strchr("wWbBhHvQ", rest.bytes[1]))
        return 0;
    char letter = rest.bytes[1];
    if (letter == 's' || letter == 'S') { /* PCRE2's own \s also takes U+180E */
        qd_text_add(out, letter == 's' ? QD_VIEW("\\p{WSpace}") : QD_VIEW("\\P{WSpace}"));
        return 2;
    }
    const char *close = memchr(rest.bytes, '}', rest.size);
    if ((letter != 'p' && letter != 'P') || !close) {
        qd_text_add(out, qd_view_cut(rest, 0, 2));
        return 2;
    }
    size_t size = (size_t)(close - rest.bytes) + 1;
    qd_text_add(out, qd_view_cut(rest, 0, 3));
    if (size > strlen("\\p{Lu}")) /* a script, which PCRE2 would widen to its extensions */
        qd_text_add(out, QD_VIEW("sc:"));
    qd_text_add(out, qd_view_cut(rest, 3, size));
    return size;
}

static bool translate(qd_text *out, qd_view rest) {
    bool in_class = false;
    while (rest.size) {
        char next = rest.bytes[0];
        size_t taken = 1;
        if (next == '\\') {
            taken = translate_escape(out, rest);
        } else if (in_class ? next == '[' || qd_view_starts(rest, QD_VIEW("&&"))
                            : qd_view_starts(rest, QD_VIEW("}+")) ||
                                  qd_view_starts(rest, QD_VIEW("{,")) ||
                                  qd_view_starts(rest, QD_VIEW("(?m"))) {
            taken = 0;
        } else {
            in_class = next == '[' || (in_class && next != ']');
            qd_text_add(out, qd_view_cut(rest, 0, 1));
        }
        if (!taken)
            return false;
        rest = qd_view_from(rest, taken);
    }
    return true;
}

qd_pattern *qd_pattern_new(qd_view source, bool literal, qd_error *err) {
    qd_text translated = {0};
    pcre2_code *code = NULL;
    if (source.size && (literal || translate(&translated, source))) {
        qd_view text = literal ? source : qd_text_view(&translated);
        /* \C would cut a character in two. */
        uint32_t options =
            PCRE2_UTF |
            (literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C);
        int problem;
        PCRE2_SIZE offset;
        code = pcre2_compile((PCRE2_SPTR)text.bytes, text.size, options, &problem, &offset, NULL);
    }
    free(translated.bytes);
    if (!code) {
        qd_tokenizer_refuse(err, "split pattern", source.bytes);
        return NULL;
    }
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE); /* without it pcre2_match is only slower */
    qd_pattern *pattern = QD_NEW(qd_pattern, 1);
    pattern->code = code;
    pattern->match = pcre2_match_data_create(1, NULL);
    pattern->ends = pcre2_get_ovector_pointer(pattern->match);
    return pattern;
}

void qd_pattern_free(qd_pattern *pattern) {
    if (!pattern)
        return;
    pcre2_match_data_free(pattern->match);
    pcre2_code_free(pattern->code);
    free(pattern);
}

bool qd_pattern_find(qd_pattern *pattern, qd_view text, size_t from, size_t *start, size_t *end,
                     qd_error *err) {
    int result = pcre2_match(pattern->code, (PCRE2_SPTR)text.bytes, text.size, from,
                             PCRE2_NO_UTF_CHECK, pattern->match, NULL);
    *start = result < 0 ? text.size : pattern->ends[0];
    *end = result < 0 ? text.size : pattern->ends[1];
    if (result >= PCRE2_ERROR_NOMATCH)
        return true;
    PCRE2_UCHAR reason[128];
    pcre2_get_error_message(result, reason, sizeof reason);
    return qd_fail(err, QD_INVALID,
                   "The tokenizer's split pattern gave up on this text (%s). Shorten the text.",
                   (const char *)reason);
}
