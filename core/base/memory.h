/* Host memory. These abort when memory runs out, so cap any size that comes from input first. */
#pragma once

#include <stddef.h>
#include <stdlib.h>

#include "core/base/error.h"

#define QD_COUNT(array) (sizeof(array) / sizeof *(array))

/* Zeroed, and never NULL. */
void *qd_alloc(size_t count, size_t size) __attribute__((returns_nonnull));
#define QD_NEW(type, count) ((type *)qd_alloc((size_t)(count), sizeof(type)))

/* Returns `items` with room for `needed` of them, doubling *capacity as it must. */
void *qd_grow(void *items, size_t *capacity, size_t needed, size_t size)
    __attribute__((returns_nonnull));

/* A new string, which the caller frees. */
char *qd_format(const char *format, ...) QD_PRINTF(1, 2) __attribute__((returns_nonnull));

/* Marks a pointer that is freed when it leaves its scope. */
void qd_free_pointee(void *pointer);
#define QD_AUTOFREE __attribute__((cleanup(qd_free_pointee)))

/* Adds an item to a comma-separated list for a message. The list starts as NULL. */
void qd_list_add(char **list, const char *item);
