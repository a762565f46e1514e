#include "server/process/cli.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "core/base/memory.h"

static const struct {
    const char *flag, *variable, *placeholder, *fallback, *help;
    bool secret;
    const char *second_variable; /* counts where `variable` is not set */
} table[QD_CLI_COUNT] = {
    [QD_CLI_DATA] = {"data", "QUANTD_DATA", "DIR", "quantd-data",
                     "Where uploads, jobs and artifacts are kept."},
    [QD_CLI_HOST] = {"host", "QUANTD_HOST", "ADDRESS", "127.0.0.1", "The address to listen on."},
    [QD_CLI_PORT] = {"port", "QUANTD_PORT", "PORT", "8080",
                     "The port to listen on; 0 picks a free one."},
    [QD_CLI_TOKEN] = {"token", "QUANTD_TOKEN", "TOKEN", NULL,
                      "The bearer token. Without one, it is made and kept in DIR/token.", true},
    [QD_CLI_DEVICE] = {"device", "QUANTD_DEVICE", "DEVICE", "auto",
                       "auto, cpu, cuda or cuda:N. Or a list, as in cuda:0,1 or cpu:0,1."},
    [QD_CLI_EXECUTOR] = {"executor", "QUANTD_EXECUTOR", "NAME", "local",
                         "Where jobs run: local, slurm or kubernetes."},
    [QD_CLI_SLOTS] = {"slots", "QUANTD_SLOTS", "COUNT", "8",
                      "The most jobs that a cluster has at once."},
    [QD_CLI_WORKER_TEMPLATE] =
        {"worker-template", "QUANTD_WORKER_TEMPLATE", "FILE", NULL,
         "The start of Slurm's batch script, or Kubernetes' Pod template in JSON."},
    [QD_CLI_KUBERNETES_URL] = {"kubernetes-url", "QUANTD_KUBERNETES_URL", "URL",
                               "https://kubernetes.default.svc", "The API server."},
    [QD_CLI_KUBERNETES_ACCOUNT] =
        {"kubernetes-account", "QUANTD_KUBERNETES_ACCOUNT", "DIR",
         "/var/run/secrets/kubernetes.io/serviceaccount",
         "A folder with a service account's token, namespace and ca.crt."},
    [QD_CLI_READ_TOKEN] = {"read-token", "QUANTD_READ_TOKEN", "TOKEN", NULL,
                           "A second bearer token, which can only read.", true},
    [QD_CLI_TLS_CERTIFICATE] = {"tls-cert", "QUANTD_TLS_CERT", "FILE", NULL,
                                "Serve HTTPS with this certificate chain, in PEM."},
    [QD_CLI_TLS_KEY] = {"tls-key", "QUANTD_TLS_KEY", "FILE", NULL,
                        "That certificate's key, in PEM."},
    [QD_CLI_CORS_ORIGINS] = {"cors-origin", "QUANTD_CORS_ORIGIN", "ORIGINS", NULL,
                             "Origins whose pages may call the API, separated by commas."},
    [QD_CLI_WEBHOOK_SECRET] =
        {"webhook-secret", "QUANTD_WEBHOOK_SECRET", "SECRET", NULL,
         "Signs webhooks. Without one, it is made and kept in DIR/webhook-secret.", true},
    [QD_CLI_ALLOWED_HOSTS] =
        {"allow-host", "QUANTD_ALLOW_HOST", "HOSTS", NULL,
         "Hosts that jobs may reach at private addresses, separated by commas."},
    [QD_CLI_IMPORT_ROOT] = {"import-root", "QUANTD_IMPORT_ROOT", "DIR", NULL,
                            "The folder that file:// sources may be in."},
    [QD_CLI_HUB_ENDPOINT] = {"hub-endpoint", "HF_ENDPOINT", "URL", "https://huggingface.co",
                             "The Hub that hf:// means."},
    [QD_CLI_HUB_TOKEN] = {"hub-token", "HF_TOKEN", "TOKEN", NULL, "For that Hub.", true},
    [QD_CLI_S3_ENDPOINT] = {"s3-endpoint", "AWS_ENDPOINT_URL_S3", "URL", NULL,
                            "The server that s3:// means, if it is not AWS.",
                            .second_variable = "AWS_ENDPOINT_URL"},
    [QD_CLI_S3_REGION] = {"s3-region", "AWS_REGION", "REGION", "us-east-1", "Its region.",
                          .second_variable = "AWS_DEFAULT_REGION"},
    [QD_CLI_S3_ADDRESSING] = {"s3-addressing", "QUANTD_S3_ADDRESSING", "STYLE", "auto",
                              "Where a URL has the bucket: auto, virtual (in the host) or path."},
    [QD_CLI_S3_ACCESS_KEY] = {"s3-access-key", "AWS_ACCESS_KEY_ID", "KEY", NULL,
                              "Without one, requests go unsigned.", true},
    [QD_CLI_S3_SECRET_KEY] = {"s3-secret-key", "AWS_SECRET_ACCESS_KEY", "KEY", NULL,
                              "That key's secret.", true},
    [QD_CLI_S3_SESSION_TOKEN] = {"s3-session-token", "AWS_SESSION_TOKEN", "TOKEN", NULL,
                                 "For a temporary key.", true},
    [QD_CLI_FORMAT] = {"corpus-format", "QUANTD_CORPUS_FORMAT", "FORMAT", NULL,
                       "A corpus's format. By default it is told from the content."},
    [QD_CLI_FIELD] = {"field", "QUANTD_FIELD", "NAME", NULL,
                      "The column or member that holds a corpus's text."},
    [QD_CLI_OUTPUT] = {"output", NULL, "OUT", NULL,
                       "The new folder for the artifact. -o is short for it."},
    [QD_CLI_SERVER] = {"server", "QUANTD_SERVER", "URL", NULL,
                       "The server to use. Without one, quantize starts its own."},
    [QD_CLI_METHOD] = {"method", NULL, "METHOD", NULL, "Such as rtn, gptq or frontier."},
    [QD_CLI_SCHEME] = {"scheme", NULL, "SCHEME", NULL, "Such as w4a16, fp8 or Q4_K_M."},
    [QD_CLI_TARGET_BYTES] = {"target-bytes", NULL, "SIZE", NULL,
                             "The most that the weights may take, such as 4.5GB or 900MiB."},
    [QD_CLI_EFFORT] = {"effort", NULL, "EFFORT", NULL,
                       "Trades time for quality: quick, balanced (the default) or best."},
    [QD_CLI_ADAPTER] = {"adapter", NULL, "ADAPTER", NULL,
                        "A LoRA adapter to merge first: a folder, a stored name or a source."},
    [QD_CLI_SET] = {"set", NULL, "KEY=VALUE", NULL,
                    "Any option of the job, as in calibration.samples=32. May be repeated."},
    [QD_CLI_JSON] = {"json", NULL, NULL, NULL,
                     "Print the job and its diagnostics as JSON, in place of a summary."},
};

/* Takes a secret off the command line, which other users of the machine can read. */
static const char *conceal(char *argument) {
    const char *copy = qd_format("%s", argument);
    memset(argument, '*', strlen(argument));
    return copy;
}

static bool takes_operands(const qd_command *command, int count) {
    int most = *command->operands != '\0', optional = 0;
    for (const char *at = command->operands; *at; at++) {
        most += *at == ' ';
        optional += *at == '[';
    }
    return count >= most - optional && count <= most;
}

/* NULL if it is absent or empty. */
static const char *inherited(const char *variable) {
    const char *value = variable ? getenv(variable) : NULL;
    return value && *value ? value : NULL;
}

bool qd_cli_parse(qd_cli_options *options, const qd_command *command, int argc, char **argv,
                  qd_error *err) {
    *options = (qd_cli_options){.settings = QD_NEW(const char *, argc)};
    const char **setting = options->settings;
    struct option flags[QD_CLI_COUNT + 2] = {{"help", no_argument, NULL, 'h'}};
    for (int i = 0, count = 1; i < QD_CLI_COUNT; i++) {
        if (!(command->options & 1ULL << i))
            continue;
        flags[count++] = (struct option){
            table[i].flag, table[i].placeholder ? required_argument : no_argument, NULL, i};
        options->value[i] =
            inherited(table[i].variable) ?: inherited(table[i].second_variable) ?: table[i].fallback;
    }

    const char *letters = command->options & 1ULL << QD_CLI_OUTPUT ? ":ho:" : ":h";
    for (int found; (found = getopt_long(argc, argv, letters, flags, NULL)) != -1;) {
        const char *word = argv[optind - 1];
        if (found == '?')
            return qd_fail(err, QD_MALFORMED, "%s has no option %.*s. See quantd --help.",
                           command->name, (int)strcspn(word, "="), word);
        int option = found == ':' ? optopt : found;
        option = option == 'o' ? QD_CLI_OUTPUT : option;
        if (option == 'h')
            options->help = true;
        else if (!table[option].placeholder)
            options->value[option] = "true";
        else if (found == ':' || !*optarg)
            return qd_fail(err, QD_MALFORMED, "--%s needs a value.", table[option].flag);
        else if (option == QD_CLI_SET)
            *setting++ = optarg;
        else
            options->value[option] = table[option].secret ? conceal(optarg) : optarg;
    }
    options->operands = argv + optind;
    if (options->help || takes_operands(command, argc - optind))
        return true;
    return qd_fail(err, QD_MALFORMED, "%s takes %s besides its options. See quantd --help.",
                   command->name, *command->operands ? command->operands : "nothing");
}

void qd_cli_print_help(void) {
    for (int i = 0; i < QD_CLI_COUNT; i++) {
        printf("  --%s", table[i].flag);
        if (table[i].placeholder)
            printf(" %s", table[i].placeholder);
        if (table[i].variable)
            printf(", or %s", table[i].variable);
        if (table[i].second_variable)
            printf(", or %s", table[i].second_variable);
        if (table[i].fallback)
            printf(" (default: %s)", table[i].fallback);
        printf("\n      %s\n", table[i].help);
    }
}

const char *qd_cli_variable(qd_cli_option option) {
    return table[option].variable;
}

bool qd_cli_is_secret(const char *entry) {
    for (int i = 0; i < QD_CLI_COUNT; i++) {
        size_t length = table[i].secret ? strlen(table[i].variable) : 0;
        if (length && strncmp(entry, table[i].variable, length) == 0 && entry[length] == '=')
            return true;
    }
    return false;
}
