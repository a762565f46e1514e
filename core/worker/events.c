#include "core/worker/events.h"

#include <stdarg.h>
#include <stdio.h>

void qd_worker_emit(qd_worker *w, json_t *event) {
    if (w->events) {
        json_dumpf(event, w->events, JSON_COMPACT);
        fputc('\n', w->events);
        fflush(w->events);
    }
    json_decref(event);
}

void qd_worker_warn(qd_worker *w, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    json_t *message = json_vsprintf(format, arguments);
    va_end(arguments);
    json_array_append(w->warnings, message);
    qd_worker_emit(w, json_pack("{s:s, s:o}", "type", "warning", "message", message));
}

void qd_worker_warn_all(qd_worker *w, const json_t *warnings) {
    for (size_t i = 0; i < json_array_size(warnings); i++)
        qd_worker_warn(w, "%s", json_string_value(json_array_get(warnings, i)));
}
