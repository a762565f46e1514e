#include "server/process/child.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/base/clock.h"
#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "server/process/cli.h"

#define PARENT_VARIABLE "QUANTD_PARENT_PID"

static char program[PATH_MAX]; /* found at the start: the link stops resolving after an upgrade */

void qd_child_follow_parent(void) {
    if (!realpath("/proc/self/exe", program))
        program[0] = '\0';
    const char *parent = getenv(PARENT_VARIABLE);
    if (!parent)
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != strtol(parent, NULL, 10)) /* it died before that call */
        raise(SIGKILL);
}

const char *qd_child_program(void) {
    return program;
}

static char **child_environment(char *parent_entry, bool with_secrets) {
    size_t count = 0;
    while (environ[count])
        count++;
    char **entries = QD_NEW(char *, count + 2);
    entries[0] = parent_entry;
    for (size_t from = 0, to = parent_entry != NULL; from < count; from++)
        if ((with_secrets || !qd_cli_is_secret(environ[from])) &&
            strncmp(environ[from], PARENT_VARIABLE "=", sizeof PARENT_VARIABLE) != 0)
            entries[to++] = environ[from];
    return entries;
}

static pid_t start(const char *const arguments[], int output, int log, bool with_secrets,
                   qd_error *err) {
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&files, log, STDERR_FILENO);
    posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);

    /* In a session of its own, Ctrl-C reaches the daemon alone and does not look like a crash. */
    posix_spawnattr_t attributes;
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSID);

    /* Another program could pass the variable on to a worker whose parent is not this one. */
    bool own = strcmp(arguments[0], "quantd") == 0;
    QD_AUTOFREE char *parent_entry = own ? qd_format(PARENT_VARIABLE "=%d", (int)getpid()) : NULL;
    QD_AUTOFREE char **environment = child_environment(parent_entry, with_secrets);
    pid_t child;
    errno = posix_spawnp(&child, own ? program : arguments[0], &files, &attributes,
                         (char *const *)arguments, environment);
    if (errno) {
        qd_error_set_errno(err, "Cannot start `%s %s`", arguments[0], arguments[1]);
        child = -1;
    }
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return child;
}

pid_t qd_child_start(const char *const arguments[], int output, int log, qd_error *err) {
    return start(arguments, output, log, false, err);
}

pid_t qd_child_start_with_secrets(const char *const arguments[], int output, int log,
                                  qd_error *err) {
    return start(arguments, output, log, true, err);
}

bool qd_child_wait(pid_t child, int milliseconds, int *status) {
    enum { STEP = 2 };
    for (int waited = 0; waitpid(child, status, WNOHANG) == 0; waited += STEP) {
        if (waited >= milliseconds)
            return false;
        usleep(STEP * 1000);
    }
    return true;
}

void qd_child_kill(pid_t child) {
    kill(-child, SIGKILL); /* with what it has started */
    waitpid(child, NULL, 0);
}

char *qd_child_describe_end(int status) {
    if (!WIFSIGNALED(status))
        return qd_format("exited with status %d", WEXITSTATUS(status));
    return qd_format("was ended by signal %d (%s)", WTERMSIG(status),
                     WTERMSIG(status) == SIGKILL ? "killed, perhaps for lack of memory"
                                                 : sigdescr_np(WTERMSIG(status)));
}

json_t *qd_child_error_json(const qd_error *err) {
    return json_pack("{ss ss}", "code", qd_code_name(err->code), "detail", err->message);
}

static void read_error(const json_t *error, qd_error *err) {
    qd_code code = QD_MALFORMED;
    while (code < QD_INTERNAL && !qd_json_is(error, "code", qd_code_name(code)))
        code++;
    qd_error_set(err, code, "%s", qd_json_string(error, "detail"));
}

/* The server blocks these signals, and leaves one pending until it exits. */
static bool is_stopping(void) {
    sigset_t pending;
    sigpending(&pending);
    return sigismember(&pending, SIGTERM) || sigismember(&pending, SIGINT);
}

static bool await_end(pid_t child, const char *const arguments[], double seconds, int *status,
                      qd_error *err) {
    double deadline = qd_seconds_now() + seconds;
    while (!is_stopping() && qd_seconds_now() < deadline)
        if (qd_child_wait(child, 100, status))
            return true;
    /* One that hangs in a driver or on a lost mount cannot even die, and is left behind. */
    kill(-child, SIGKILL);
    qd_child_wait(child, 2000, status);
    if (is_stopping())
        return qd_fail(err, QD_INTERNAL, "The server is stopping. Try again once it is back.");
    return qd_fail(err, QD_INTERNAL,
                   "`%s %s` was stopped at its limit of %.0f seconds. Check the server's load, "
                   "disks and memory limits, and try again.",
                   arguments[0], arguments[1], seconds);
}

static char *read_back(int file, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("/proc/self/fd/%d", file);
    return qd_file_read_text(path, err);
}

/* Runs a command to its end, and returns its standard output. Its errors are in that too, unless
 * `errors` is given, which the caller then frees. */
static char *capture(const char *const arguments[], double seconds, char **errors, int *status,
                     qd_error *err) {
    int output = memfd_create("answer", MFD_CLOEXEC);
    int log = errors ? memfd_create("errors", MFD_CLOEXEC) : output;
    pid_t child = -1;
    if (output < 0 || log < 0)
        qd_error_set_errno(err, "Cannot hold the answer of `%s %s`", arguments[0], arguments[1]);
    else
        child = qd_child_start(arguments, output, log, err);
    bool ended = child > 0 && await_end(child, arguments, seconds, status, err);
    char *text = ended ? read_back(output, err) : NULL;
    if (errors && log >= 0) {
        *errors = read_back(log, &(qd_error){0});
        close(log);
    }
    if (output >= 0)
        close(output);
    return text;
}

char *qd_child_read(const char *const arguments[], qd_error *err) {
    enum { SECONDS = 60 };
    int status = 0;
    char *text = capture(arguments, SECONDS, NULL, &status, err);
    if (!text)
        err->code = QD_REMOTE;
    if (!text || status == 0)
        return text;
    QD_AUTOFREE char *end = qd_child_describe_end(status);
    qd_error_set(err, QD_REMOTE, "%s %s: %s", arguments[0], end, text);
    free(text);
    return NULL;
}

json_t *qd_child_ask(const char *const arguments[], double seconds, qd_error *err) {
    enum { LOG_TAIL_BYTES = 480 };
    int status = 0;
    QD_AUTOFREE char *errors = NULL;
    QD_AUTOFREE char *text = capture(arguments, seconds, &errors, &status, err);
    if (errors)
        fputs(errors, stderr);
    json_auto_t *answer = text ? json_loads(text, 0, NULL) : NULL;
    const json_t *error = json_object_get(answer, "error");
    if (error) {
        read_error(error, err);
    } else if (text && !answer) {
        QD_AUTOFREE char *end = qd_child_describe_end(status);
        size_t size = errors ? strlen(errors) : 0;
        qd_error_set(err, QD_INTERNAL, "`quantd %s` %s and gave no answer. %s%s", arguments[1], end,
                     size ? "Its log ends:\n" : "See the server's log.",
                     size ? errors + size - MIN(size, LOG_TAIL_BYTES) : "");
    }
    return error ? NULL : json_incref(answer);
}
