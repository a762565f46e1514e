/* Each step cuts a piece and hands the parts to the next, so no list of words is ever built. */
#include "core/text/tokenizer/pre_tokenizer.h"

#include "core/base/memory.h"
#include "core/text/tokenizer/pattern.h"
#include "core/text/tokenizer/spec.h"

enum { MAX_STEPS = 16 };

#define GPT2_PATTERN                                                                               \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

/* What becomes of a match. */
typedef enum { ISOLATED, REMOVED, MERGED_WITH_PREVIOUS, MERGED_WITH_NEXT, CONTIGUOUS } behavior;

typedef struct {
    qd_view space; /* how a space is spelled from here on; empty: the text is left alone */
    enum { NEVER, FIRST, ALWAYS } prepend; /* which pieces must start with that space */
    qd_text respelled;
    qd_pattern *pattern; /* NULL: no cutting */
    behavior behavior;
    bool invert;
} step;

struct qd_pre_tokenizer {
    step steps[MAX_STEPS];
    size_t count;
    bool byte_level, prepends;
};

static bool read_split(step *out, const json_t *spec, qd_error *err) {
    static const char *const names[] = {"Isolated", "Removed", "MergedWithPrevious",
                                        "MergedWithNext", "Contiguous"};
    while (!qd_json_is(spec, "behavior", names[out->behavior]))
        if (++out->behavior == QD_COUNT(names))
            return qd_tokenizer_refuse(err, "split behavior", qd_json_string(spec, "behavior"));
    const json_t *pattern = json_object_get(spec, "pattern");
    bool literal = qd_json_string(pattern, "String") != NULL;
    out->invert = qd_json_flag(spec, "invert");
    out->pattern =
        qd_pattern_new(qd_view_member(pattern, literal ? "String" : "Regex"), literal, err);
    return out->pattern != NULL;
}

static bool is_off(const json_t *spec, const char *key) {
    return json_is_false(json_object_get(spec, key));
}

static bool read_step(qd_pre_tokenizer *pre, const json_t *spec, qd_error *err) {
    const char *type = qd_json_string(spec, "type");
    if (pre->byte_level)
        return qd_tokenizer_refuse(err, "step after ByteLevel", type);
    if (pre->count == MAX_STEPS)
        return qd_tokenizer_refuse(err, "over-long pre-tokenizer", "Sequence");
    step *out = &pre->steps[pre->count++];
    qd_view pattern = {0};
    if (qd_json_is(spec, "type", "Split"))
        return read_split(out, spec, err);
    if (qd_json_is(spec, "type", "Digits")) {
        pattern = qd_json_flag(spec, "individual_digits") ? QD_VIEW("\\p{N}") : QD_VIEW("\\p{N}+");
    } else if (qd_json_is(spec, "type", "ByteLevel")) {
        pre->byte_level = true;
        if (qd_json_flag(spec, "add_prefix_space"))
            *out = (step){QD_VIEW(" "), ALWAYS};
        if (!is_off(spec, "use_regex"))
            pattern = QD_VIEW(GPT2_PATTERN);
    } else if (qd_json_is(spec, "type", "Metaspace")) {
        if (!qd_json_is(spec, "replacement", QD_METASPACE))
            return qd_tokenizer_refuse(err, "metaspace", qd_json_string(spec, "replacement"));
        *out = (step){QD_VIEW(QD_METASPACE), ALWAYS, .behavior = MERGED_WITH_NEXT};
        if (qd_json_is(spec, "prepend_scheme", "first"))
            out->prepend = FIRST;
        if (qd_json_is(spec, "prepend_scheme", "never") || is_off(spec, "add_prefix_space"))
            out->prepend = NEVER;
        pre->prepends = out->prepend != NEVER;
        if (!is_off(spec, "split"))
            pattern = out->space;
    } else {
        return qd_tokenizer_refuse(err, "pre-tokenizer", type);
    }
    if (!pattern.size)
        return true;
    out->pattern = qd_pattern_new(pattern, false, err);
    return out->pattern != NULL;
}

qd_pre_tokenizer *qd_pre_tokenizer_new(json_t *spec, qd_error *err) {
    qd_pre_tokenizer *pre = QD_NEW(qd_pre_tokenizer, 1);
    json_auto_t *specs = qd_tokenizer_steps(spec, "pretokenizers");
    for (size_t i = 0; i < json_array_size(specs); i++)
        if (!read_step(pre, json_array_get(specs, i), err)) {
            qd_pre_tokenizer_free(pre);
            return NULL;
        }
    return pre;
}

void qd_pre_tokenizer_free(qd_pre_tokenizer *pre) {
    if (!pre)
        return;
    for (size_t i = 0; i < pre->count; i++) {
        qd_pattern_free(pre->steps[i].pattern);
        free(pre->steps[i].respelled.bytes);
    }
    free(pre);
}

bool qd_pre_tokenizer_is_byte_level(const qd_pre_tokenizer *pre) {
    return pre->byte_level;
}

bool qd_pre_tokenizer_prepends(const qd_pre_tokenizer *pre) {
    return pre->prepends;
}

/* Where words go. */
typedef struct {
    const step *end;
    qd_bpe *bpe;
    qd_tokens *tokens;
    qd_error *err;
} sink;

/* One step's walk over one piece, which is a row of matches and the gaps between them. */
typedef struct {
    step *step;
    qd_view text;
    bool first;
    size_t start, end; /* the part that is held back, since the next segment may join it */
    bool matched;      /* what its last segment was */
} cutter;

static bool run_from(step *next, qd_view text, bool first, const sink *to);

static bool release(const cutter *cut, const sink *to) {
    if (cut->start == cut->end || (cut->matched && cut->step->behavior == REMOVED))
        return true;
    return run_from(cut->step + 1, qd_view_cut(cut->text, cut->start, cut->end),
                    cut->first && cut->start == 0, to);
}

static bool add_segment(cutter *cut, size_t end, bool matched, const sink *to) {
    behavior rule = cut->step->behavior;
    matched = matched != cut->step->invert;
    bool joins = matched == cut->matched
                     ? rule == CONTIGUOUS
                     : rule == (matched ? MERGED_WITH_PREVIOUS : MERGED_WITH_NEXT);
    if (!joins) {
        if (!release(cut, to))
            return false;
        cut->start = cut->end;
    }
    cut->end = end;
    cut->matched = matched;
    return true;
}

static bool split(step *by, qd_view text, bool first, const sink *to) {
    cutter cut = {by, text, first};
    for (size_t from = 0; from < text.size;) {
        size_t start;
        size_t end;
        if (!qd_pattern_find(by->pattern, text, from, &start, &end, to->err))
            return false;
        bool gap = start > cut.end;
        if (gap && !add_segment(&cut, start, false, to))
            return false;
        if ((end > start || (gap && end < text.size)) && !add_segment(&cut, end, true, to))
            return false;
        int32_t point;
        from = end > start ? end : end + qd_view_character(qd_view_from(text, end), &point);
    }
    return (cut.end == text.size || add_segment(&cut, text.size, false, to)) && release(&cut, to);
}

static qd_view respell(step *by, qd_view text, bool first) {
    bool has_space = text.bytes[0] == ' ' || qd_view_starts(text, by->space);
    by->respelled.size = 0;
    if (!has_space && (by->prepend == ALWAYS || (by->prepend == FIRST && first)))
        qd_text_add(&by->respelled, by->space);
    qd_text_add_replacing(&by->respelled, text, QD_VIEW(" "), by->space);
    return qd_text_view(&by->respelled);
}

static bool run_from(step *next, qd_view text, bool first, const sink *to) {
    for (; next < to->end; next++) {
        if (next->space.size)
            text = respell(next, text, first);
        if (next->pattern)
            return split(next, text, first, to);
    }
    qd_bpe_encode(to->bpe, text, to->tokens);
    return true;
}

bool qd_pre_tokenizer_encode(qd_pre_tokenizer *pre, qd_view text, bool first, qd_bpe *bpe,
                             qd_tokens *tokens, qd_error *err) {
    sink to = {pre->steps + pre->count, bpe, tokens, err};
    return !text.size || run_from(pre->steps, text, first, &to);
}
