#include "tests/unit/support.h"

#include <limits.h>
#include <stdio.h>

#include "core/base/file.h"

int scratch_make(void **state) {
    *state = qd_format("%s/quantd-test-XXXXXX", P_tmpdir);
    return mkdtemp(*state) ? 0 : -1;
}

int scratch_remove(void **state) {
    qd_path_remove(*state);
    free(*state);
    return 0;
}

const char *scratch_write(void **state, const char *name, qd_view content) {
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", (const char *)*state, name);
    qd_error err;
    assert_ok(qd_file_write(path, content.bytes, content.size, &err), &err);
    return path;
}

void assert_ok(bool ok, const qd_error *err) {
    if (!ok)
        fail_msg("%s", err->message);
}

void assert_mentions(const qd_error *err, const char *part) {
    if (!strstr(err->message, part))
        fail_msg("\"%s\" is not in: %s", part, err->message);
}

void assert_ids(const int32_t *ids, size_t count, const int32_t *expected, size_t expected_count) {
    assert_int_equal(count, expected_count);
    for (size_t i = 0; i < count && i < expected_count; i++)
        if (ids[i] != expected[i])
            fail_msg("Token %zu is %d, not %d", i, ids[i], expected[i]);
}
