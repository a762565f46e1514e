/* The command line. One table gives each option its flag, environment variable, default and help.
 */
#pragma once

#include "core/base/error.h"

typedef enum {
    QD_CLI_DATA,
    QD_CLI_HOST,
    QD_CLI_PORT,
    QD_CLI_TOKEN,
    QD_CLI_DEVICE,
    QD_CLI_EXECUTOR,
    QD_CLI_SLOTS,
    QD_CLI_WORKER_TEMPLATE,
    QD_CLI_KUBERNETES_URL,
    QD_CLI_KUBERNETES_ACCOUNT,
    QD_CLI_READ_TOKEN,
    QD_CLI_TLS_CERTIFICATE,
    QD_CLI_TLS_KEY,
    QD_CLI_CORS_ORIGINS,
    QD_CLI_WEBHOOK_SECRET,
    QD_CLI_ALLOWED_HOSTS,
    QD_CLI_IMPORT_ROOT,
    QD_CLI_HUB_ENDPOINT,
    QD_CLI_HUB_TOKEN,
    QD_CLI_S3_ENDPOINT,
    QD_CLI_S3_REGION,
    QD_CLI_S3_ADDRESSING,
    QD_CLI_S3_ACCESS_KEY,
    QD_CLI_S3_SECRET_KEY,
    QD_CLI_S3_SESSION_TOKEN,
    QD_CLI_FORMAT,
    QD_CLI_FIELD,
    QD_CLI_OUTPUT,
    QD_CLI_SERVER,
    QD_CLI_METHOD,
    QD_CLI_SCHEME,
    QD_CLI_TARGET_BYTES,
    QD_CLI_EFFORT,
    QD_CLI_ADAPTER,
    QD_CLI_SET,
    QD_CLI_JSON,
    QD_CLI_COUNT,
} qd_cli_option;

typedef struct {
    const char *value[QD_CLI_COUNT]; /* NULL if absent and without a default */
    const char **settings;           /* every --set, in order, and then NULL */
    char *const *operands;           /* these too end with NULL */
    bool help;
} qd_cli_options;

typedef struct {
    const char *name;
    const char *operands;       /* what its arguments are called, an optional one in brackets */
    unsigned long long options; /* bit N: it takes option N */
    /* A failure that it has already reported leaves the error's code at QD_OK. */
    bool (*run)(const qd_cli_options *options, qd_error *err);
    const char *help;
} qd_command;

/* argv[0] is the command's name. A flag wins over the environment. */
bool qd_cli_parse(qd_cli_options *options, const qd_command *command, int argc, char **argv,
                  qd_error *err);
void qd_cli_print_help(void);
const char *qd_cli_variable(qd_cli_option option);
/* Whether an entry of the environment holds a secret, which children must not inherit. */
bool qd_cli_is_secret(const char *entry);
