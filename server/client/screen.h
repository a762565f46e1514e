/* What the client tells the user. Much of it quotes a server, so all of it is made harmless. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "core/base/error.h"

/* Overwrites whatever could steer a terminal or fake a line. */
void qd_screen_disarm(char *text);
/* One line, in place of any bar. */
void qd_screen_line(FILE *stream, const char *format, ...) QD_PRINTF(2, 3);
/* On standard error: a bar on a terminal, and otherwise a line for each stage and each tenth of it.
 * `total` and `seconds_left` are 0 where they are not known. */
void qd_screen_progress(const char *stage, int64_t done, int64_t total, double seconds_left);
void qd_screen_clear(void);

/* A pass over many bytes, whose pace gives the time left. */
typedef struct {
    const char *stage;
    int64_t total;
    int64_t done;   /* before the piece in hand */
    int64_t origin; /* the bytes at `started` */
    double started;
} qd_meter;

/* `more` is how much of the piece in hand is done. */
void qd_meter_show(qd_meter *meter, int64_t more);
