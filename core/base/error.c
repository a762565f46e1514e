#include "core/base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

/* Messages quote users' bytes and may be cut in mid-character, yet must fit in JSON. */
static void mend_utf8(char *text) {
    while (*text) {
        utf8proc_int32_t point;
        utf8proc_ssize_t bytes = utf8proc_iterate((const utf8proc_uint8_t *)text, -1, &point);
        if (bytes > 0)
            text += bytes;
        else
            *text++ = '?';
    }
}

void qd_error_set(qd_error *err, qd_code code, const char *format, ...) {
    char message[sizeof err->message]; /* an argument may be err->message itself */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    mend_utf8(message);
    err->code = code;
    memcpy(err->message, message, sizeof message);
}

bool qd_is_out_of_space(int number) {
    return number == ENOSPC || number == EDQUOT;
}

void qd_error_set_errno(qd_error *err, const char *format, ...) {
    int number = errno;
    char action[sizeof err->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(action, sizeof action, format, arguments);
    va_end(arguments);
    if (qd_is_out_of_space(number))
        qd_error_set(err, QD_NO_SPACE, "%s: the disk is full. Free some space and try again.",
                     action);
    else
        qd_error_set(err, number == ENOMEM ? QD_NO_MEMORY : QD_INTERNAL, "%s: %s.", action,
                     strerror(number));
}

void qd_error_prefix(qd_error *err, const char *format, ...) {
    char context[sizeof err->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    qd_error_set(err, err->code, "%s: %s", context, err->message);
}

const char *qd_code_name(qd_code code) {
    static const char *const names[] = {
        [QD_OK] = "ok",
        [QD_MALFORMED] = "malformed",
        [QD_UNAUTHORIZED] = "unauthorized",
        [QD_FORBIDDEN] = "forbidden",
        [QD_NOT_FOUND] = "not-found",
        [QD_CONFLICT] = "conflict",
        [QD_TOO_LARGE] = "too-large",
        [QD_INVALID] = "invalid",
        [QD_NO_SPACE] = "no-space",
        [QD_NO_MEMORY] = "no-memory",
        [QD_DEVICE] = "device",
        [QD_REMOTE] = "remote",
        [QD_GATE_MISSED] = "gate-missed",
        [QD_DAMAGED] = "damaged",
        [QD_INTERNAL] = "internal",
    };
    return names[code];
}
