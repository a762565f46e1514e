#include "core/eval/answer.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "core/base/memory.h"

static bool digit_at(const char *text) {
    return isdigit((unsigned char)*text);
}

/* Reads the first number at or after *cursor and moves past it. NaN if there is none. */
static double next_number(const char *start, const char **cursor) {
    const char *at = *cursor + strcspn(*cursor, "0123456789");
    if (!*at)
        return NAN;
    /* In "7-3" the dash is a subtraction. */
    bool negative = at > start && at[-1] == '-' && (at - 1 == start || !digit_at(at - 2));
    double value = 0, divisor = 1;
    for (; digit_at(at) || (*at == ',' && strspn(at + 1, "0123456789") == 3); at++)
        value = *at == ',' ? value : 10 * value + (*at - '0');
    if (*at == '.' && digit_at(at + 1))
        for (at++; digit_at(at); at++) {
            value = 10 * value + (*at - '0');
            divisor *= 10;
        }
    *cursor = at;
    return (negative ? -value : value) / divisor;
}

static double last_number(const char *text) {
    double last = NAN;
    for (const char *cursor = text; strpbrk(cursor, "0123456789");)
        last = next_number(text, &cursor);
    return last;
}

static char *trimmed_line(const char *text) {
    text += strspn(text, " \t\r\n");
    size_t size = strcspn(text, "\n");
    while (size && isspace((unsigned char)text[size - 1]))
        size--;
    return qd_format("%.*s", (int)size, text);
}

bool qd_answer_matches(const char *text, const char *answer) {
    const char *mark = strstr(text, "####");
    QD_AUTOFREE char *given = trimmed_line(mark ? mark + 4 : "");
    QD_AUTOFREE char *wanted = trimmed_line(answer);
    if (wanted[strspn(wanted, "0123456789,.-$")])
        return strcmp(given, wanted) == 0;
    const char *cursor = given;
    return (mark ? next_number(given, &cursor) : last_number(text)) == last_number(wanted);
}
