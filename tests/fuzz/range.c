/* The Range header, against a regular expression for RFC 9110's grammar. */
#include "api/range.h"

#include <regex.h>

#include "tests/fuzz/support.h"

static void check(const char *header, int64_t size) {
    static regex_t grammar;
    if (!grammar.re_nsub && regcomp(&grammar, "^bytes=([0-9]*)-([0-9]*)$", REG_EXTENDED))
        abort();
    int64_t start = 0, end = size;
    bool narrowed = qd_range_narrow(header, &start, &end);
    regmatch_t found[3];
    bool valid = header && regexec(&grammar, header, QD_COUNT(found), found, 0) == 0;
    bool has_first = valid && found[1].rm_eo > found[1].rm_so;
    bool has_last = valid && found[2].rm_eo > found[2].rm_so;
    int64_t first = has_first ? strtoll(header + found[1].rm_so, NULL, 10) : 0;
    int64_t last = has_last ? strtoll(header + found[2].rm_so, NULL, 10) : INT64_MAX;
    assert(narrowed == ((has_first || has_last) && first <= last));
    if (!narrowed)
        assert(start == 0 && end == size);
    else if (has_first)
        assert(start == first && end == (last < size ? last + 1 : size));
    else
        assert(end == size && end - start == (last < size ? last : size));
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    QD_AUTOFREE char *header = next_string(&(qd_view){(const char *)bytes, size});
    const int64_t sizes[] = {0, 1, 1000, INT64_MAX};
    for (size_t i = 0; i < QD_COUNT(sizes); i++)
        check(header, sizes[i]);
    return 0;
}
