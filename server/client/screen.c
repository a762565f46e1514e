#include "server/client/screen.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <utf8proc.h>

#include "core/base/clock.h"
#include "core/base/memory.h"

static struct {
    char stage[24];
    int tenth;
    double time;
    bool bar;
} shown;

void qd_screen_disarm(char *text) {
    while (*text) {
        utf8proc_int32_t point;
        utf8proc_ssize_t bytes = utf8proc_iterate((const utf8proc_uint8_t *)text, -1, &point);
        utf8proc_category_t kind = bytes > 0 ? utf8proc_category(point) : UTF8PROC_CATEGORY_CC;
        bytes = bytes > 0 ? bytes : 1;
        if (kind == UTF8PROC_CATEGORY_CC || kind == UTF8PROC_CATEGORY_CF ||
            kind == UTF8PROC_CATEGORY_ZL || kind == UTF8PROC_CATEGORY_ZP)
            memset(text, '?', (size_t)bytes);
        text += bytes;
    }
}

void qd_screen_clear(void) {
    if (shown.bar)
        fputs("\r\033[K", stderr);
    shown.bar = false;
}

void qd_screen_line(FILE *stream, const char *format, ...) {
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    qd_screen_disarm(text);
    qd_screen_clear();
    fprintf(stream, "%s\n", text);
    fflush(stream);
}

/* 0 where no bar can be drawn. */
static int terminal_columns(void) {
    const char *kind = getenv("TERM");
    struct winsize size;
    if ((kind && strcmp(kind, "dumb") == 0) || ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0)
        return 0;
    return size.ws_col ? size.ws_col : 80;
}

static char *describe(double share, double seconds_left) {
    int percent = (int)(share * 100), seconds = (int)fmin(seconds_left, 1e9);
    if (seconds < 1)
        return qd_format("%3d%%", percent);
    return qd_format("%3d%%, %d:%02d:%02d left", percent, seconds / 3600, seconds / 60 % 60,
                     seconds % 60);
}

void qd_screen_progress(const char *stage, int64_t done, int64_t total, double seconds_left) {
    static const char full[] = "##############################";
    char name[sizeof shown.stage];
    snprintf(name, sizeof name, "%s", stage);
    qd_screen_disarm(name);
    double share = total > 0 ? fmin(fmax((double)done / (double)total, 0), 1) : 0;
    double now = qd_seconds_now();
    int columns = terminal_columns(), tenth = (int)(share * 10), width = sizeof full - 1;
    bool due = columns ? now > shown.time + 0.1 : tenth != shown.tenth && now > shown.time + 1;
    if (!due && strcmp(name, shown.stage) == 0)
        return;
    memcpy(shown.stage, name, sizeof name);
    shown.tenth = tenth;
    shown.time = now;
    shown.bar = columns > 0;

    QD_AUTOFREE char *figures = total > 0 ? describe(share, seconds_left) : qd_format("...");
    if (!columns) {
        fprintf(stderr, "%-10s %s\n", name, figures);
        return;
    }
    QD_AUTOFREE char *bar =
        qd_format("%-10s [%-*.*s] %s", name, width, (int)(share * width), full, figures);
    fprintf(stderr, "\r%.*s\033[K", columns - 1, bar); /* a line that wraps cannot be redrawn */
}

void qd_meter_show(qd_meter *meter, int64_t more) {
    int64_t done = meter->done + more;
    if (meter->started == 0) {
        meter->started = qd_seconds_now();
        meter->origin = done;
    }
    double seconds = qd_seconds_now() - meter->started, moved = (double)(done - meter->origin);
    qd_screen_progress(meter->stage, done, meter->total,
                       seconds > 1 && moved > 0 ? seconds * (double)(meter->total - done) / moved
                                                : 0);
}
