#include "core/text/template/strings.h"

#include <utf8proc.h>

enum { CAPITAL_SIGMA = 0x3A3 };

int qd_string_among(qd_view word, const char *words) {
    for (int index = 0; *words; index++) {
        size_t size = strcspn(words, " ");
        if (qd_string_equal(word, (qd_view){words, size}))
            return index;
        words += size + (words[size] == ' ');
    }
    return -1;
}

int32_t qd_string_take(qd_view *rest) {
    int32_t point;
    *rest = qd_view_from(*rest, qd_view_character(*rest, &point));
    return point;
}

void qd_string_add_character(qd_sandbox *box, qd_text *text, int32_t point) {
    uint8_t bytes[4];
    size_t size = (size_t)utf8proc_encode_char(point, bytes);
    qd_sandbox_add(box, text, (qd_view){(const char *)bytes, size});
}

static bool breaks_line(int32_t point) {
    return (point >= '\n' && point <= '\r') || (point >= 0x1C && point <= 0x1E) || point == 0x85 ||
           point == 0x2028 || point == 0x2029;
}

bool qd_character_is_space(int32_t point) {
    return breaks_line(point) || point == '\t' || point == 0x1F ||
           utf8proc_category(point) == UTF8PROC_CATEGORY_ZS;
}

static bool continues(char byte) {
    return ((uint8_t)byte & 0xC0) == 0x80;
}

int64_t qd_string_length(qd_sandbox *box, qd_view text) {
    qd_sandbox_scan(box, text);
    int64_t length = 0;
    for (size_t i = 0; i < text.size; i++)
        length += !continues(text.bytes[i]);
    return length;
}

size_t qd_string_offset(qd_sandbox *box, qd_view text, int64_t position) {
    size_t at = 0;
    while (at < text.size && (continues(text.bytes[at]) || position-- > 0))
        at++;
    qd_sandbox_scan(box, qd_view_cut(text, 0, at));
    return at;
}

int64_t qd_string_find(qd_sandbox *box, qd_view text, qd_view part) {
    const char *found = memmem(text.bytes, text.size, part.bytes, part.size);
    qd_sandbox_scan(box, found ? qd_view_cut(text, 0, found - text.bytes + part.size) : text);
    return found ? found - text.bytes : -1;
}

static bool is_stripped(qd_sandbox *box, qd_view character, const qd_view *characters) {
    qd_sandbox_step(box, 1);
    return characters ? qd_string_find(box, *characters, character) >= 0
                      : qd_character_is_space(qd_string_take(&character));
}

qd_view qd_string_strip(qd_sandbox *box, qd_view text, const qd_view *characters, qd_sides sides) {
    while (sides & QD_LEFT && text.size) {
        size_t end = qd_string_offset(box, text, 1);
        if (!is_stripped(box, qd_view_cut(text, 0, end), characters))
            break;
        text = qd_view_from(text, end);
    }
    while (sides & QD_RIGHT && text.size) {
        size_t start = text.size - 1;
        while (continues(text.bytes[start]))
            start--;
        if (!is_stripped(box, qd_view_from(text, start), characters))
            break;
        text.size = start;
    }
    return text;
}

qd_view qd_string_replace(qd_sandbox *box, qd_view text, qd_view old, qd_view replacement,
                          int64_t count) {
    qd_text result = {0};
    for (int64_t done = 0; done != count; done++) {
        int64_t at = qd_string_find(box, text, old);
        if (!old.size && done) /* an empty string is found once between characters */
            at = text.size ? (int64_t)qd_string_offset(box, text, 1) : -1;
        if (at < 0)
            break;
        qd_sandbox_add(box, &result, qd_view_cut(text, 0, at));
        qd_sandbox_add(box, &result, replacement);
        text = qd_view_from(text, at + old.size);
    }
    qd_sandbox_add(box, &result, text);
    return qd_text_view(&result);
}

/* utf8proc maps one character to one. Python may give several, and ends a word with its own sigma.
 */
static bool has_special_casing(int32_t point, bool lowers) {
    if (lowers && (point == CAPITAL_SIGMA || utf8proc_tolower(point) == point))
        return point == CAPITAL_SIGMA;
    int32_t folded[4];
    return utf8proc_decompose_char(point, folded, 4, UTF8PROC_CASEFOLD, NULL) > 1;
}

qd_view qd_string_recase(qd_sandbox *box, qd_view text, qd_letter_case to) {
    qd_text result = {0};
    while (text.size) {
        int32_t point = qd_string_take(&text);
        bool lowers = to == QD_LOWER_CASE || (to == QD_CAPITALIZED && result.size);
        if (has_special_casing(point, lowers))
            qd_sandbox_refuse(box, "changing the case of U+%04X", (unsigned)point);
        qd_string_add_character(box, &result,
                                lowers                ? utf8proc_tolower(point)
                                : to == QD_UPPER_CASE ? utf8proc_toupper(point)
                                                      : utf8proc_totitle(point));
    }
    return qd_text_view(&result);
}

qd_view qd_string_take_line(qd_sandbox *box, qd_view *rest) {
    qd_view line = {rest->bytes, 0};
    while (rest->size) {
        qd_sandbox_step(box, 1);
        if (qd_view_starts(*rest, QD_VIEW("\r\n")))
            *rest = qd_view_from(*rest, 1);
        if (breaks_line(qd_string_take(rest)))
            break;
        line.size = (size_t)(rest->bytes - line.bytes);
    }
    return line;
}
