/* What the fuzz targets share. An input is several parts, with a separator between them. */
#pragma once

#include <assert.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/base/view.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

/* Takes the next part off `input`. It is empty where none is left. */
qd_view next_part(qd_view *input);
/* The same as a string, or NULL for an empty part. The caller frees it. */
char *next_string(qd_view *input);

/* A folder of this process's own, under $TMPDIR. */
const char *scratch_folder(void);
/* Writes a file there, or with no content removes it. The path lasts until the next call. */
const char *scratch_file(const char *name, qd_view content);

/* Gives `ok`. Bad input must be refused as the sender's fault, in words that JSON can carry. */
bool accepted(bool ok, const qd_error *err);

/* The Makefile puts these in place of mmap and munmap. The address sanitizer knows nothing of
 * mapped files, so they tell it where each one ends. */
void *guarded_mmap(void *at, size_t size, int protection, int flags, int file, off_t offset);
int guarded_munmap(void *bytes, size_t size);
