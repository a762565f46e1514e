/* Errors. A fallible call returns false or NULL and fills the caller's qd_error. */
#pragma once

#include <stdbool.h>

typedef enum {
    QD_OK,
    QD_MALFORMED, /* the request itself cannot be read */
    QD_UNAUTHORIZED,
    QD_FORBIDDEN,
    QD_NOT_FOUND,
    QD_CONFLICT,
    QD_TOO_LARGE,
    QD_INVALID, /* readable, but its content is wrong or unsupported */
    QD_NO_SPACE,
    QD_NO_MEMORY,
    QD_DEVICE,
    QD_REMOTE, /* another server failed, or refused */
    QD_GATE_MISSED,
    QD_DAMAGED, /* a stored file no longer has its hash */
    QD_INTERNAL,
} qd_code;

typedef struct {
    qd_code code;
    char message[768]; /* the cause, then the cure; always valid UTF-8 */
} qd_error;

#define QD_PRINTF(text, first) __attribute__((format(printf, text, first)))

void qd_error_set(qd_error *err, qd_code code, const char *format, ...) QD_PRINTF(3, 4);

/* Whether this errno means a full disk, or a used-up quota. */
bool qd_is_out_of_space(int number);

/* Appends errno's text and takes the code from it, so that a full disk is QD_NO_SPACE. */
void qd_error_set_errno(qd_error *err, const char *format, ...) QD_PRINTF(2, 3);

/* Puts "context: " in front of the message. */
void qd_error_prefix(qd_error *err, const char *format, ...) QD_PRINTF(2, 3);

/* The stable name that clients see, such as "not-found". */
const char *qd_code_name(qd_code code);

/* For `return qd_fail(...)`. Macros, so that static analysis sees that they give false. */
#define qd_fail(...) (qd_error_set(__VA_ARGS__), false)
#define qd_fail_errno(...) (qd_error_set_errno(__VA_ARGS__), false)
#define qd_fail_within(...) (qd_error_prefix(__VA_ARGS__), false)
