#include "core/text/template/sandbox.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>

#include "core/base/memory.h"

enum {
    MAX_DEPTH = 200,
    MAX_STEPS = 20 * 1000 * 1000,
    MAX_TEXT_MIB = 16,
    MAX_MEMORY_MIB = 256,
    BYTES_PER_STEP = 16,
    BLOCK_BYTES = 16 << 10,
};

struct qd_sandbox_block {
    struct qd_sandbox_block *next;
    size_t size, used;
    alignas(max_align_t) char bytes[];
};

bool qd_sandbox_run(qd_sandbox *box, void (*work)(qd_sandbox *, void *), void *context,
                    qd_error *err) {
    box->err = err;
    if (setjmp(box->escape))
        return false;
    work(box, context);
    return true;
}

void qd_sandbox_close(qd_sandbox *box) {
    while (box->blocks) {
        struct qd_sandbox_block *next = box->blocks->next;
        free(box->blocks);
        box->blocks = next;
    }
}

static _Noreturn void stop(qd_sandbox *box) {
    if (box->line)
        qd_error_prefix(box->err, "The chat template, line %d", box->line);
    else
        qd_error_prefix(box->err, "The chat template");
    longjmp(box->escape, 1);
}

#define CURE "Change the template, or render the conversation yourself and send its text."

void qd_sandbox_fail(qd_sandbox *box, const char *format, ...) {
    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    qd_error_set(box->err, QD_INVALID, "%s. Correct the messages or the template.", cause);
    stop(box);
}

void qd_sandbox_refuse(qd_sandbox *box, const char *format, ...) {
    char what[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    qd_error_set(box->err, QD_INVALID, "%s is not supported. " CURE, what);
    stop(box);
}

static _Noreturn void exceed(qd_sandbox *box, int limit, const char *unit) {
    qd_error_set(box->err, QD_TOO_LARGE, "over the limit of %d %s. " CURE, limit, unit);
    stop(box);
}

void qd_sandbox_step(qd_sandbox *box, size_t steps) {
    if (steps > MAX_STEPS - box->steps)
        exceed(box, MAX_STEPS, "steps");
    box->steps += steps;
}

void qd_sandbox_scan(qd_sandbox *box, qd_view text) {
    qd_sandbox_step(box, 1 + text.size / BYTES_PER_STEP);
}

void qd_sandbox_enter(qd_sandbox *box) {
    qd_sandbox_step(box, 1);
    if (++box->depth > MAX_DEPTH)
        exceed(box, MAX_DEPTH, "levels of nesting");
}

void qd_sandbox_leave(qd_sandbox *box) {
    box->depth--;
}

void *qd_sandbox_alloc(qd_sandbox *box, size_t size) {
    size = (size + alignof(max_align_t) - 1) & -alignof(max_align_t);
    struct qd_sandbox_block *block = box->blocks;
    if (!block || size > block->size - block->used) {
        size_t room = size > BLOCK_BYTES ? size : BLOCK_BYTES;
        box->bytes += room;
        if (box->bytes > (size_t)MAX_MEMORY_MIB << 20)
            exceed(box, MAX_MEMORY_MIB, "MiB of memory");
        block = qd_alloc(1, sizeof *block + room);
        block->next = box->blocks;
        block->size = room;
        box->blocks = block;
    }
    block->used += size;
    return block->bytes + block->used - size;
}

void *qd_sandbox_grow(qd_sandbox *box, void *items, size_t *capacity, size_t needed, size_t size) {
    if (items && needed <= *capacity)
        return items;
    size_t room = needed > 2 * *capacity ? needed : 2 * *capacity;
    void *larger = qd_sandbox_alloc(box, room * size);
    if (items)
        memcpy(larger, items, *capacity * size);
    *capacity = room;
    return larger;
}

void qd_sandbox_add(qd_sandbox *box, qd_text *text, qd_view more) {
    if (text->size + more.size > (size_t)MAX_TEXT_MIB << 20)
        exceed(box, MAX_TEXT_MIB, "MiB of text");
    qd_sandbox_step(box, 1);
    text->bytes = qd_sandbox_grow(box, text->bytes, &text->capacity, text->size + more.size, 1);
    memcpy(text->bytes + text->size, more.bytes, more.size);
    text->size += more.size;
}
