#include "server/serve.h"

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
#include "core/base/json.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/store/stage.h"
#include "server/child.h"
#include "server/devices.h"
#include "server/folder.h"
#include "server/scheduler.h"
#include "server/token.h"

/* One at a time, since each can take hundreds of megabytes. */
static json_t *inspect_checkpoint(const char *folder, qd_error *err) {
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&turn);
    json_t *description = qd_child_ask((const char *[]){"quantd", "inspect", folder, NULL}, err);
    pthread_mutex_unlock(&turn);
    return description;
}

/* Also one at a time, so that the device is timed once, and before any job is queued for it. */
static json_t *estimate_job(const qd_api_config *config, const json_t *plan, qd_error *err) {
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    qd_stage *stage = qd_stage_new(config->store, err);
    json_t *estimate = NULL;
    if (stage && qd_job_folder_lay_out(config->store, qd_stage_folder(stage), plan, err)) {
        const char *device = qd_json_string(json_array_get(config->devices, 0), "id");
        pthread_mutex_lock(&turn);
        estimate = qd_child_ask((const char *[]){"quantd", "estimate", qd_stage_folder(stage),
                                                 "--device", device, NULL},
                                err);
        pthread_mutex_unlock(&turn);
    }
    qd_stage_free(stage);
    return estimate;
}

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

static void announce(int listener) {
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "";
    getsockname(listener, (struct sockaddr *)&address, &size);
    getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    printf(strchr(host, ':') ? "Listening on http://[%s]:%s\n" : "Listening on http://%s:%s\n",
           host, port);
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

bool qd_serve(const qd_options *options, qd_error *err) {
    sigset_t stop;
    prepare_process(&stop);
    json_auto_t *devices = qd_devices_choose(options->value[QD_OPTION_DEVICE], err);
    qd_store *store = devices ? qd_store_open(options->value[QD_OPTION_DATA], err) : NULL;
    if (!store)
        return false;
    QD_AUTOFREE char *token = qd_token_obtain(store, options->value[QD_OPTION_TOKEN], err);
    int listener =
        token ? listen_on(options->value[QD_OPTION_HOST], options->value[QD_OPTION_PORT], err) : -1;
    const qd_api_config config = {store, token, devices, inspect_checkpoint, estimate_job};
    qd_api *api = listener >= 0 ? qd_api_start(&config, listener, err) : NULL;
    qd_scheduler *scheduler = api ? qd_scheduler_start(store, devices, err) : NULL;
    bool ok = scheduler != NULL;
    if (ok) {
        announce(listener);
        sigwait(&stop, &(int){0});
        qd_log("Stopping. Unfinished jobs resume at the next start.");
    }
    qd_store_interrupt(store);
    qd_scheduler_stop(scheduler);
    qd_api_stop(api);
    qd_store_close(store);
    return ok;
}
