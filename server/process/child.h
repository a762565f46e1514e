/* Runs this same program as a child, for whatever could crash or take much memory. A child gets
 * no secrets and no descriptors. One that is quantd dies with the thread that started it. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "core/base/error.h"

/* Call first in main: in a child, it arranges that death. */
void qd_child_follow_parent(void);
/* This program's absolute path. */
const char *qd_child_program(void);

/* `arguments` starts with "quantd" and ends with NULL. Standard output goes to `output`, and
 * standard error to `log`. Returns the process id, or -1. */
pid_t qd_child_start(const char *const arguments[], int output, int log, qd_error *err);
/* The exception, for a server: it needs its token, and the keys to its sources. */
pid_t qd_child_start_with_secrets(const char *const arguments[], int output, int log,
                                  qd_error *err);
/* Waits about `milliseconds` at most. True if the child has ended, with its wait status. */
bool qd_child_wait(pid_t child, int milliseconds, int *status);
void qd_child_kill(pid_t child);
/* Such as "exited with status 1". The caller frees it. */
char *qd_child_describe_end(int status);

/* The next two kill a child that passes its time limit, or that is running when the server is told
 * to stop, and then fail. */

/* Runs a program from PATH for a minute at most, and returns all that it printed, which the caller
 * frees. A status other than 0 is a failure. */
char *qd_child_read(const char *const arguments[], qd_error *err);
/* Runs a command and returns the JSON that it printed. {"error": ...} is a failure. */
json_t *qd_child_ask(const char *const arguments[], double seconds, qd_error *err);
/* {code, detail}: an error as it passes between processes. */
json_t *qd_child_error_json(const qd_error *err);
