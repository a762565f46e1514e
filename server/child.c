#include "server/child.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "server/options.h"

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

static char **child_environment(char *parent_entry, bool with_secrets) {
    size_t count = 0;
    while (environ[count])
        count++;
    char **entries = QD_NEW(char *, count + 2);
    entries[0] = parent_entry;
    for (size_t from = 0, to = 1; from < count; from++)
        if (with_secrets || !qd_options_is_secret(environ[from]))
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

    QD_AUTOFREE char *parent_entry = qd_format(PARENT_VARIABLE "=%d", (int)getpid());
    QD_AUTOFREE char **environment = child_environment(parent_entry, with_secrets);
    pid_t child;
    errno =
        posix_spawn(&child, program, &files, &attributes, (char *const *)arguments, environment);
    if (errno) {
        qd_error_set_errno(err, "Cannot start `quantd %s`", arguments[1]);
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
    enum { STEP = 10 };
    for (int waited = 0; waitpid(child, status, WNOHANG) == 0; waited += STEP) {
        if (waited >= milliseconds)
            return false;
        usleep(STEP * 1000);
    }
    return true;
}

void qd_child_kill(pid_t child) {
    kill(child, SIGKILL);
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

json_t *qd_child_ask(const char *const arguments[], qd_error *err) {
    int output = memfd_create("answer", MFD_CLOEXEC);
    if (output < 0) {
        qd_error_set_errno(err, "Cannot hold the answer of `quantd %s`", arguments[1]);
        return NULL;
    }
    int status = 0;
    pid_t child = qd_child_start(arguments, output, STDERR_FILENO, err);
    bool ran = child > 0 && waitpid(child, &status, 0) == child && lseek(output, 0, SEEK_SET) == 0;
    json_auto_t *answer = ran ? json_loadfd(output, 0, NULL) : NULL;
    close(output);

    const json_t *error = json_object_get(answer, "error");
    if (error) {
        read_error(error, err);
    } else if (child > 0 && !answer) {
        QD_AUTOFREE char *end = qd_child_describe_end(status);
        qd_error_set(err, QD_INTERNAL, "`quantd %s` %s and gave no answer. See the server's log.",
                     arguments[1], end);
    }
    return error ? NULL : json_incref(answer);
}
