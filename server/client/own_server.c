#include "server/client/own_server.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "core/base/hash.h"
#include "core/base/memory.h"
#include "server/client/interrupt.h"
#include "server/client/workspace.h"
#include "server/process/child.h"
#include "server/process/cli.h"

/* The environment may be set up for a public server. Only its keys to sources should count. */
static bool prepare_environment(qd_digest *token, qd_error *err) {
    static const qd_cli_option dropped[] = {QD_CLI_READ_TOKEN, QD_CLI_TLS_CERTIFICATE,
                                            QD_CLI_TLS_KEY, QD_CLI_CORS_ORIGINS};
    for (size_t i = 0; i < QD_COUNT(dropped); i++)
        unsetenv(qd_cli_variable(dropped[i]));
    if (!qd_random_digest(token, err))
        return false;
    setenv(qd_cli_variable(QD_CLI_TOKEN), token->hex, 1);
    return true;
}

/* A server that cannot start gives the reason in its last line. */
static void read_reason(const char *log_path, qd_error *err) {
    char line[sizeof err->message] = "";
    FILE *log = fopen(log_path, "re");
    while (log && fgets(line, sizeof line, log))
        line[strcspn(line, "\n")] = '\0';
    if (log)
        fclose(log);
    qd_error_set(err, QD_INTERNAL, "Cannot start a server: %s",
                 line + (strncmp(line, "quantd: ", 8) == 0 ? 8 : 0));
}

qd_connection *qd_own_server_start(const char *folder, const char *device, pid_t *server,
                                   qd_error *err) {
    QD_AUTOFREE char *data = qd_format("%s/" QD_WORK_DATA, folder);
    QD_AUTOFREE char *log_path = qd_format("%s/" QD_WORK_LOG, folder);
    qd_digest token;
    if (!prepare_environment(&token, err))
        return NULL;
    int log = open(log_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600), ends[2];
    if (log < 0 || pipe2(ends, O_CLOEXEC) != 0) {
        qd_error_set_errno(err, "Cannot start a server in %s", folder);
        if (log >= 0)
            close(log);
        return NULL;
    }
    *server = qd_child_start_with_secrets((const char *[]){"quantd", "serve", "--data", data,
                                                           "--host", "127.0.0.1", "--port", "0",
                                                           "--device", device, NULL},
                                          ends[1], log, err);
    close(log);
    close(ends[1]);
    char line[128] = ""; /* "Listening on URL", which comes in one write */
    const char *url = read(ends[0], line, sizeof line - 1) > 0 ? strstr(line, "http://") : NULL;
    close(ends[0]);
    line[strcspn(line, "\n")] = '\0';
    if (!url && *server > 0 && qd_interrupt_check(err))
        read_reason(log_path, err);
    return url ? qd_connection_new(url, token.hex, true, err) : NULL;
}

void qd_own_server_stop(pid_t server) {
    if (server <= 0)
        return;
    kill(server, SIGTERM);
    if (!qd_child_wait(server, 10000, &(int){0}))
        qd_child_kill(server);
}
