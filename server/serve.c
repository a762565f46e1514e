#include "server/serve.h"

#include <curl/curl.h>
#include <locale.h>
#include <netdb.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "api/api.h"
#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/store/lifecycle.h"
#include "server/devices.h"
#include "server/inspection.h"
#include "server/scheduler.h"
#include "server/secrets.h"
#include "server/transfer.h"

enum { MAX_SLOTS = 256 };

static int listen_on(const char *host, const char *port, qd_error *err) {
    if (port[strspn(port, "0123456789")] || strtol(port, NULL, 10) > UINT16_MAX) {
        qd_error_set(err, QD_MALFORMED, "--port must be from 0 to 65535, not '%s'.", port);
        return -1;
    }
    struct addrinfo *address;
    int fault = getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &address);
    if (fault) {
        qd_error_set(err, QD_INVALID, "Cannot find --host %s: %s.", host, gai_strerror(fault));
        return -1;
    }
    int listener = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (listener < 0 || setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
        bind(listener, address->ai_addr, address->ai_addrlen) || listen(listener, SOMAXCONN)) {
        qd_error_set_errno(err, "Cannot listen on --host %s --port %s", host, port);
        if (listener >= 0)
            close(listener);
        listener = -1;
    }
    freeaddrinfo(address);
    return listener;
}

static void announce(int listener, const qd_api_config *config) {
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "";
    getsockname(listener, (struct sockaddr *)&address, &size);
    getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    QD_AUTOFREE char *url = qd_format(strchr(host, ':') ? "%s://[%s]:%s" : "%s://%s:%s",
                                      config->certificate ? "https" : "http", host, port);
    printf("Listening on %s\n", url);
    /* Only for a person's eyes: a pipe or a file may end up in a log. */
    if (isatty(STDOUT_FILENO)) {
        char *token = curl_easy_escape(NULL, config->token, 0);
        printf("Open %s/#token=%s\n", url, token);
        curl_free(token);
    }
    fflush(stdout);
}

/* Sets up the process. Threads started afterwards leave `stop` to sigwait. */
static void prepare_process(sigset_t *stop) {
    sigemptyset(stop);
    sigaddset(stop, SIGTERM);
    sigaddset(stop, SIGINT);
    pthread_sigmask(SIG_BLOCK, stop, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* a limit on file size fails one write, not the daemon */
    signal(SIGCHLD, SIG_DFL);
    umask(0077);
    setlocale(LC_CTYPE, "C.UTF-8"); /* libarchive converts file names to this */
    struct rlimit descriptors;
    getrlimit(RLIMIT_NOFILE, &descriptors);
    descriptors.rlim_cur = descriptors.rlim_max;
    setrlimit(RLIMIT_NOFILE, &descriptors);
}

/* Leaves *text NULL where there is no path. */
static bool read_text(const char *path, char **text, qd_error *err) {
    *text = path ? qd_file_read_text(path, err) : NULL;
    return *text || !path;
}

static bool run(const qd_api_config *config, const qd_executor *executor,
                const qd_cli_options *options, const sigset_t *stop, qd_error *err) {
    const char *const *value = options->value;
    char *end;
    long slots = strtol(value[QD_CLI_SLOTS], &end, 10);
    if (*end || slots < 1 || slots > MAX_SLOTS)
        return qd_fail(err, QD_MALFORMED, "--slots must be from 1 to %d.", MAX_SLOTS);
    if (!executor->remote)
        slots = (long)json_array_size(config->devices);
    QD_AUTOFREE char *webhook_secret =
        qd_webhook_secret_obtain(config->store, value[QD_CLI_WEBHOOK_SECRET], err);
    int listener = webhook_secret ? listen_on(value[QD_CLI_HOST], value[QD_CLI_PORT], err) : -1;
    qd_api *api = listener >= 0 ? qd_api_start(config, listener, err) : NULL;
    qd_scheduler *scheduler =
        api ? qd_scheduler_start(config, executor, (size_t)slots, webhook_secret, err) : NULL;
    bool ok = scheduler != NULL;
    if (ok) {
        announce(listener, config);
        int received;
        sigwait(stop, &received);
        kill(getpid(), received); /* pending again, which ends every wait for a child */
        qd_log("Stopping. Unfinished jobs resume at the next start.");
    }
    qd_store_interrupt(config->store);
    qd_scheduler_stop(scheduler);
    qd_api_stop(api);
    return ok;
}

bool qd_serve(const qd_cli_options *options, qd_error *err) {
    const char *const *value = options->value;
    if (!value[QD_CLI_TLS_CERTIFICATE] != !value[QD_CLI_TLS_KEY])
        return qd_fail(err, QD_MALFORMED, "Give both --tls-cert and --tls-key, or neither.");
    sigset_t stop;
    prepare_process(&stop);
    qd_remote remote = qd_transfer_settings(options);
    QD_AUTOFREE char *template = NULL;
    qd_executor executor;
    if (!read_text(value[QD_CLI_WORKER_TEMPLATE], &template, err) ||
        !qd_executor_choose(&executor, value[QD_CLI_EXECUTOR], template, &remote, err))
        return false;
    json_auto_t *devices = qd_devices_choose(&executor, value[QD_CLI_DEVICE], err);
    qd_store *store = devices ? qd_store_open(value[QD_CLI_DATA], err) : NULL;
    if (!store)
        return false;
    QD_AUTOFREE char *files = qd_store_path(store, "files");
    remote.stored_files = files;
    json_auto_t *executors = qd_executor_names();
    QD_AUTOFREE char *token = qd_token_obtain(store, value[QD_CLI_TOKEN], err);
    QD_AUTOFREE char *read_token = NULL;
    QD_AUTOFREE char *certificate = NULL;
    QD_AUTOFREE char *key = NULL;
    bool ok = token &&
              (!value[QD_CLI_READ_TOKEN] ||
               (read_token = qd_token_obtain(store, value[QD_CLI_READ_TOKEN], err))) &&
              (!read_token || strcmp(read_token, token) != 0 ||
               qd_fail(err, QD_MALFORMED, "--read-token must differ from --token.")) &&
              read_text(value[QD_CLI_TLS_CERTIFICATE], &certificate, err) &&
              read_text(value[QD_CLI_TLS_KEY], &key, err) && qd_remote_start(&remote, err) &&
              run(&(qd_api_config){store, token, read_token, value[QD_CLI_CORS_ORIGINS],
                                   certificate, key, devices, executors, executor.name, &remote,
                                   qd_inspect_checkpoint, qd_inspect_corpus, qd_inspect_job,
                                   qd_transfer_check, qd_devices_unavailable},
                  &executor, options, &stop, err);
    qd_store_close(store);
    return ok;
}
