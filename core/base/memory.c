#include "core/base/memory.h"

#include <stdarg.h>
#include <stdio.h>

static void *checked(void *memory) {
    if (!memory) {
        fputs("quantd: out of host memory\n", stderr);
        abort();
    }
    return memory;
}

void *qd_alloc(size_t count, size_t size) {
    return checked(calloc(count ? count : 1, size));
}

void *qd_grow(void *items, size_t *capacity, size_t needed, size_t size) {
    if (items && needed <= *capacity)
        return items;
    size_t doubled = *capacity ? 2 * *capacity : 16;
    *capacity = needed > doubled ? needed : doubled;
    return checked(reallocarray(items, *capacity, size));
}

char *qd_format(const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return checked(length < 0 ? NULL : text);
}

void qd_free_pointee(void *pointer) {
    free(*(void **)pointer);
}

void qd_list_add(char **list, const char *item) {
    char *longer = *list ? qd_format("%s, %s", *list, item) : qd_format("%s", item);
    free(*list);
    *list = longer;
}
