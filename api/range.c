#include "api/range.h"

#include <stdlib.h>
#include <string.h>

/* Reads digits, saturating. Gives -1 if there are none. */
static int64_t read_position(const char **at) {
    size_t digits = strspn(*at, "0123456789");
    int64_t value = digits ? strtoll(*at, NULL, 10) : -1;
    *at += digits;
    return value;
}

bool qd_range_narrow(const char *header, int64_t *start, int64_t *end) {
    static const char unit[] = "bytes=";
    if (!header || strncmp(header, unit, sizeof unit - 1) != 0)
        return false;
    const char *at = header + sizeof unit - 1;
    int64_t first = read_position(&at);
    if (*at++ != '-')
        return false;
    int64_t last = read_position(&at);
    if (*at || (last < 0 ? first < 0 : last < first))
        return false;
    if (first < 0) {
        *start = last < *end ? *end - last : 0;
        return true;
    }
    *start = first;
    if (last >= 0 && last < *end)
        *end = last + 1;
    return true;
}
