/* What the unit tests share. They run in tests/data. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "core/base/memory.h"
#include "core/base/view.h"

/* A test whose state is the path of an empty folder of its own. */
#define scratch_test(test) cmocka_unit_test_setup_teardown(test, scratch_make, scratch_remove)
int scratch_make(void **state);
int scratch_remove(void **state);
/* Writes a file in that folder. The path lasts until the next call. */
const char *scratch_write(void **state, const char *name, qd_view content);

/* Fails with the error's message unless `ok`. */
void assert_ok(bool ok, const qd_error *err);
void assert_mentions(const qd_error *err, const char *part);
void assert_ids(const int32_t *ids, size_t count, const int32_t *expected, size_t expected_count);

/* The last two arguments of assert_ids. */
#define IDS(...) (const int32_t[]){__VA_ARGS__}, QD_COUNT(((const int32_t[]){__VA_ARGS__}))
