#include "core/base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#include "core/base/memory.h"

static _Thread_local const char *context_key, *context_value;

void qd_log_context(const char *key, const char *value) {
    context_key = key;
    context_value = value;
}

json_t *qd_timestamp(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    char date[32];
    strftime(date, sizeof date, "%FT%T", gmtime_r(&now.tv_sec, &(struct tm){0}));
    return json_sprintf("%s.%03ldZ", date, now.tv_nsec / 1000000);
}

/* Lines quote users' text. Escaped to ASCII, it can neither start a line nor steer a terminal. */
static void write_line(json_t *members, const char *format, va_list arguments) {
    char text[sizeof(qd_error)];
    vsnprintf(text, sizeof text, format, arguments);
    qd_error valid; /* whose message is always UTF-8 */
    qd_error_set(&valid, QD_OK, "%s", text);
    json_auto_t *line = json_pack("{so ss}", "time", qd_timestamp(), "message", valid.message);
    if (context_key)
        json_object_set_new(line, context_key, json_string(context_value));
    json_object_update_new(line, members);
    QD_AUTOFREE char *dumped = json_dumps(line, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6));
    fprintf(stderr, "%s\n", dumped);
}

void qd_log(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_line(NULL, format, arguments);
    va_end(arguments);
}

void qd_log_with(json_t *members, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_line(members, format, arguments);
    va_end(arguments);
}
