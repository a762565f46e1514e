#include "core/text/template/lexer.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

typedef struct {
    qd_sandbox *box;
    const char *start, *at, *end; /* *end is NUL, so looking one byte ahead is safe */
    const char *counted;          /* box->line is the line of this byte */
    qd_lexeme *lexemes;
    size_t count, capacity;
} lexer;

static qd_view between(const char *start, const char *end) {
    return (qd_view){start, (size_t)(end - start)};
}

static void count_lines(lexer *l) {
    for (; l->counted < l->at; l->counted++)
        l->box->line += *l->counted == '\n';
}

static void emit(lexer *l, qd_lexeme_kind kind, qd_view text, qd_value value) {
    l->lexemes = qd_sandbox_grow(l->box, l->lexemes, &l->capacity, l->count + 1, sizeof(qd_lexeme));
    l->lexemes[l->count++] = (qd_lexeme){kind, l->box->line, text, value};
}

static bool skip(lexer *l, const char *text) {
    bool found = qd_view_starts(between(l->at, l->end), qd_view_of(text));
    l->at += found ? strlen(text) : 0;
    return found;
}

static void skip_spaces(lexer *l) {
    l->at = qd_string_strip(l->box, between(l->at, l->end), NULL, QD_LEFT).bytes;
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_name_part(char c) {
    return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

static void skip_digits(lexer *l) {
    while (is_digit(*l->at))
        l->at++;
}

static qd_value read_number(lexer *l) {
    const char *start = l->at;
    skip_digits(l);
    const char *whole_end = l->at;
    if (start[-1] != '.') { /* a.0.1 is two subscripts */
        if (*l->at == '.' && is_digit(l->at[1]) && skip(l, "."))
            skip_digits(l);
        size_t marks =
            *l->at != 'e' && *l->at != 'E' ? 0 : 1 + (l->at[1] == '+' || l->at[1] == '-');
        if (marks && is_digit(l->at[marks])) {
            l->at += marks;
            skip_digits(l);
        }
    }
    errno = 0;
    qd_value value = l->at == whole_end ? qd_value_int(strtoll(start, NULL, 10))
                                        : qd_value_float(strtod(start, NULL));
    if (errno || is_name_part(*l->at) || (*start == '0' && whole_end > start + 1)) {
        while (is_name_part(*l->at))
            l->at++;
        qd_sandbox_refuse(l->box, "the number %.*s", QD_SHOWN(between(start, l->at)));
    }
    return value;
}

static int32_t read_hexadecimal(lexer *l, size_t digits) {
    char text[9] = {0};
    for (size_t i = 0; i < digits; i++) {
        if (!isxdigit((uint8_t)*l->at))
            qd_sandbox_fail(l->box, "an escape in a string is cut short");
        text[i] = *l->at++;
    }
    long long point = strtoll(text, NULL, 16);
    if (point > 0x10FFFF || (point >= 0xD800 && point <= 0xDFFF))
        qd_sandbox_refuse(l->box, "an escape of U+%s", text);
    return (int32_t)point;
}

/* The character that the escape after a backslash stands for. */
static int32_t read_escape(lexer *l) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    const char *letter = memchr(letters, *l->at, sizeof letters - 1);
    if (letter) {
        l->at++;
        return meanings[letter - letters];
    }
    size_t digits = skip(l, "x") ? 2 : skip(l, "u") ? 4 : skip(l, "U") ? 8 : 0;
    if (digits)
        return read_hexadecimal(l, digits);
    if (*l->at == 'N' || (uint8_t)*l->at >= 0x80)
        qd_sandbox_refuse(l->box, "a backslash before N, or before a character beyond ASCII,");
    int32_t point = 0;
    for (; digits < 3 && *l->at >= '0' && *l->at <= '7'; digits++)
        point = point * 8 + *l->at++ - '0';
    return digits ? point : '\\';
}

static qd_value read_string(lexer *l) {
    const char quote[] = {*l->at++, 0};
    qd_text text = {0};
    while (!skip(l, quote)) {
        if (l->at == l->end)
            qd_sandbox_fail(l->box, "a string is not closed");
        if (!skip(l, "\\"))
            qd_sandbox_add(l->box, &text, (qd_view){l->at++, 1});
        else if (!skip(l, "\n"))
            qd_string_add_character(l->box, &text, read_escape(l));
    }
    return qd_value_string(qd_text_view(&text));
}

/* Gives the change in the number of open brackets. */
static int read_lexeme(lexer *l) {
    const char *start = l->at;
    qd_lexeme_kind kind = QD_LEXEME_LITERAL;
    qd_value value = QD_NONE;
    if (is_digit(*start)) {
        value = read_number(l);
    } else if (*start == '"' || *start == '\'') {
        value = read_string(l);
    } else if (is_name_part(*start)) {
        kind = QD_LEXEME_NAME;
        while (is_name_part(*l->at))
            l->at++;
    } else if (*start && strchr("+-*/%~()[]{}<>=!.,:|", *start)) {
        kind = QD_LEXEME_SYMBOL;
        l->at += qd_string_among((qd_view){start, 2}, "// ** == != <= >=") >= 0 ? 2 : 1;
    } else {
        qd_view rest = between(start, l->end);
        qd_sandbox_refuse(l->box, "the character U+%04X in a tag", (unsigned)qd_string_take(&rest));
    }
    emit(l, kind, between(start, l->at), value);
    return !!strchr("([{", *start) - !!strchr(")]}", *start);
}

/* Passes the end of a tag that opened with "{" and `mark`, and the white space that goes with it.
 */
static bool skip_closing(lexer *l, char mark) {
    bool is_block = mark != '{';
    char closing[] = {'-', is_block ? mark : '}', '}', 0};
    if (skip(l, closing)) {
        skip_spaces(l);
        return true;
    }
    if (skip(l, closing + 1)) {
        if (is_block)
            skip(l, "\n");
        return true;
    }
    closing[0] = '+';
    return is_block && skip(l, closing);
}

static void read_comment(lexer *l) {
    for (; !skip_closing(l, '#'); l->at++)
        if (l->at == l->end)
            qd_sandbox_fail(l->box, "a comment is not closed");
}

static void read_tag(lexer *l, char mark) {
    emit(l, QD_LEXEME_SYMBOL, qd_view_of(mark == '{' ? "{{" : "{%"), QD_NONE);
    skip_spaces(l);
    if (mark == '%' && skip(l, "raw")) /* before its content is mistaken for tags */
        qd_sandbox_refuse(l->box, "the tag `raw`");
    for (int brackets = 0; brackets > 0 || !skip_closing(l, mark); skip_spaces(l)) {
        if (l->at == l->end)
            qd_sandbox_fail(l->box, "a tag or a bracket is not closed");
        count_lines(l);
        brackets += read_lexeme(l);
    }
    emit(l, QD_LEXEME_SYMBOL, qd_view_of(mark == '{' ? "}}" : "%}"), QD_NONE);
}

/* lstrip_blocks: drops the white space between the start of a line and a block. */
static qd_view without_indent(const lexer *l, qd_view text) {
    const char *newline = memrchr(text.bytes, '\n', text.size);
    size_t line = newline ? (size_t)(newline - text.bytes) + 1 : 0;
    bool starts_line = newline || text.bytes == l->start || text.bytes[-1] == '\n';
    if (starts_line && !qd_string_strip(l->box, qd_view_from(text, line), NULL, QD_LEFT).size)
        text.size = line;
    return text;
}

static void read_text_and_tag(lexer *l) {
    const char *start = l->at;
    while (l->at < l->end && !(*l->at == '{' && l->at[1] && strchr("{%#", l->at[1])))
        l->at++;
    qd_view text = between(start, l->at);
    char mark = 0;
    if (skip(l, "{")) {
        mark = *l->at++;
        if (skip(l, "-"))
            text = qd_string_strip(l->box, text, NULL, QD_RIGHT);
        else if (!skip(l, "+") && mark != '{')
            text = without_indent(l, text);
    }
    if (text.size)
        emit(l, QD_LEXEME_TEXT, text, QD_NONE);
    count_lines(l);
    if (mark == '#')
        read_comment(l);
    else if (mark)
        read_tag(l, mark);
}

const qd_lexeme *qd_template_lex(qd_sandbox *box, qd_view source) {
    if (qd_view_valid(source) != source.size)
        qd_sandbox_fail(box, "it is not valid UTF-8");
    source = qd_string_replace(box, source, QD_VIEW("\r\n"), QD_VIEW("\n"), -1);
    source = qd_string_replace(box, source, QD_VIEW("\r"), QD_VIEW("\n"), -1);
    source.size -= source.size && source.bytes[source.size - 1] == '\n';
    char *copy = qd_sandbox_alloc(box, source.size + 1);
    memcpy(copy, source.bytes, source.size);

    lexer l = {box, .start = copy, .at = copy, .end = copy + source.size, .counted = copy};
    box->line = 1;
    while (l.at < l.end)
        read_text_and_tag(&l);
    emit(&l, QD_LEXEME_END, QD_VIEW("the end of the template"), QD_NONE);
    return l.lexemes;
}
