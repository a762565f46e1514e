/* The memory and the limits of one parse or one rendering. A template is a stranger's program, and
 * nearly every operation in it can fail. So all memory comes from the sandbox, and a refusal jumps
 * straight to qd_sandbox_run: code in this folder must hold nothing else that needs freeing. */
#pragma once

#include <setjmp.h>

#include "core/base/error.h"
#include "core/base/view.h"

/* Start it zeroed. */
typedef struct {
    struct qd_sandbox_block *blocks;
    size_t bytes, steps;
    int depth;
    int line; /* of the template, for errors; 0: none */
    qd_error *err;
    jmp_buf escape;
} qd_sandbox;

/* Gives false if `work` was stopped. What it allocated lasts until qd_sandbox_close. */
bool qd_sandbox_run(qd_sandbox *box, void (*work)(qd_sandbox *, void *), void *context,
                    qd_error *err);
void qd_sandbox_close(qd_sandbox *box);

/* Stops where Jinja fails too. */
_Noreturn void qd_sandbox_fail(qd_sandbox *box, const char *format, ...) QD_PRINTF(2, 3);
/* Stops at something that Jinja may well render, and names it. */
_Noreturn void qd_sandbox_refuse(qd_sandbox *box, const char *format, ...) QD_PRINTF(2, 3);
/* The arguments of "%.*s", cut to fit a message. */
#define QD_SHOWN(view) (int)((view).size < 200 ? (view).size : 200), (view).bytes

void qd_sandbox_step(qd_sandbox *box, size_t steps);
/* Counts a pass over `text` at the speed of memory. */
void qd_sandbox_scan(qd_sandbox *box, qd_view text);
/* Around every recursion. */
void qd_sandbox_enter(qd_sandbox *box);
void qd_sandbox_leave(qd_sandbox *box);

/* Zeroed. */
void *qd_sandbox_alloc(qd_sandbox *box, size_t size) __attribute__((returns_nonnull));
/* As qd_grow and qd_text_add, in the sandbox's memory. */
void *qd_sandbox_grow(qd_sandbox *box, void *items, size_t *capacity, size_t needed, size_t size);
void qd_sandbox_add(qd_sandbox *box, qd_text *text, qd_view more);
