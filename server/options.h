/* The command line. One table gives each option its flag, environment variable, default and help.
 */
#pragma once

#include "core/base/error.h"

typedef enum {
    QD_OPTION_DATA,
    QD_OPTION_HOST,
    QD_OPTION_PORT,
    QD_OPTION_TOKEN,
    QD_OPTION_DEVICE,
    QD_OPTION_EXECUTOR,
    QD_OPTION_SLOTS,
    QD_OPTION_WORKER_TEMPLATE,
    QD_OPTION_KUBERNETES_URL,
    QD_OPTION_KUBERNETES_ACCOUNT,
    QD_OPTION_READ_TOKEN,
    QD_OPTION_TLS_CERTIFICATE,
    QD_OPTION_TLS_KEY,
    QD_OPTION_CORS_ORIGINS,
    QD_OPTION_WEBHOOK_SECRET,
    QD_OPTION_ALLOWED_HOSTS,
    QD_OPTION_IMPORT_ROOT,
    QD_OPTION_HUB_ENDPOINT,
    QD_OPTION_HUB_TOKEN,
    QD_OPTION_S3_ENDPOINT,
    QD_OPTION_S3_REGION,
    QD_OPTION_S3_ADDRESSING,
    QD_OPTION_S3_ACCESS_KEY,
    QD_OPTION_S3_SECRET_KEY,
    QD_OPTION_S3_SESSION_TOKEN,
    QD_OPTION_FORMAT,
    QD_OPTION_FIELD,
    QD_OPTION_OUTPUT,
    QD_OPTION_SERVER,
    QD_OPTION_METHOD,
    QD_OPTION_SCHEME,
    QD_OPTION_ADAPTER,
    QD_OPTION_SET,
    QD_OPTION_JSON,
    QD_OPTION_COUNT,
} qd_option;

typedef struct {
    const char *value[QD_OPTION_COUNT]; /* NULL if absent and without a default */
    const char **settings;              /* every --set, in order, and then NULL */
    char *const *operands;              /* these too end with NULL */
    bool help;
} qd_options;

typedef struct {
    const char *name;
    const char *operands;       /* what its arguments are called, an optional one in brackets */
    unsigned long long options; /* bit N: it takes option N */
    /* A failure that it has already reported leaves the error's code at QD_OK. */
    bool (*run)(const qd_options *options, qd_error *err);
    const char *help;
} qd_command;

/* argv[0] is the command's name. A flag wins over the environment. */
bool qd_options_parse(qd_options *options, const qd_command *command, int argc, char **argv,
                      qd_error *err);
void qd_options_print_help(void);
const char *qd_options_variable(qd_option option);
/* Whether an entry of the environment holds a secret, which children must not inherit. */
bool qd_options_is_secret(const char *entry);
