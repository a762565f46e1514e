#include "server/options.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "core/base/memory.h"

static const struct {
    const char *flag, *variable, *placeholder, *fallback, *help;
    bool secret;
} table[QD_OPTION_COUNT] = {
    [QD_OPTION_DATA] = {"data", "QUANTD_DATA", "DIR", "quantd-data",
                        "Where uploads, jobs and artifacts are kept."},
    [QD_OPTION_HOST] = {"host", "QUANTD_HOST", "ADDRESS", "127.0.0.1", "The address to listen on."},
    [QD_OPTION_PORT] = {"port", "QUANTD_PORT", "PORT", "8080",
                        "The port to listen on; 0 picks a free one."},
    [QD_OPTION_TOKEN] = {"token", "QUANTD_TOKEN", "TOKEN", NULL,
                         "The bearer token. Without one, it is made and kept in DIR/token.", true},
    [QD_OPTION_DEVICE] = {"device", "QUANTD_DEVICE", "DEVICE", "auto",
                          "auto, cpu, cuda or cuda:N. serve also takes a list, as in cuda:0,1."},
    [QD_OPTION_READ_TOKEN] = {"read-token", "QUANTD_READ_TOKEN", "TOKEN", NULL,
                              "A second bearer token, which can only read.", true},
    [QD_OPTION_TLS_CERTIFICATE] = {"tls-cert", "QUANTD_TLS_CERT", "FILE", NULL,
                                   "Serve HTTPS with this certificate chain, in PEM."},
    [QD_OPTION_TLS_KEY] = {"tls-key", "QUANTD_TLS_KEY", "FILE", NULL,
                           "That certificate's key, in PEM."},
    [QD_OPTION_CORS_ORIGINS] = {"cors-origin", "QUANTD_CORS_ORIGIN", "ORIGINS", NULL,
                                "Origins whose pages may call the API, separated by commas."},
    [QD_OPTION_WEBHOOK_SECRET] =
        {"webhook-secret", "QUANTD_WEBHOOK_SECRET", "SECRET", NULL,
         "Signs webhooks. Without one, it is made and kept in DIR/webhook-secret.", true},
    [QD_OPTION_ALLOWED_HOSTS] =
        {"allow-host", "QUANTD_ALLOW_HOST", "HOSTS", NULL,
         "Hosts that jobs may reach at private addresses, separated by commas."},
    [QD_OPTION_IMPORT_ROOT] = {"import-root", "QUANTD_IMPORT_ROOT", "DIR", NULL,
                               "The folder that file:// sources may be in."},
    [QD_OPTION_HUB_ENDPOINT] = {"hub-endpoint", "HF_ENDPOINT", "URL", "https://huggingface.co",
                                "The Hub that hf:// means."},
    [QD_OPTION_HUB_TOKEN] = {"hub-token", "HF_TOKEN", "TOKEN", NULL, "For that Hub.", true},
    [QD_OPTION_S3_ENDPOINT] = {"s3-endpoint", "AWS_ENDPOINT_URL", "URL", NULL,
                               "The server that s3:// means, if it is not AWS."},
    [QD_OPTION_S3_REGION] = {"s3-region", "AWS_REGION", "REGION", "us-east-1", "Its region."},
    [QD_OPTION_S3_ACCESS_KEY] = {"s3-access-key", "AWS_ACCESS_KEY_ID", "KEY", NULL,
                                 "Without one, requests go unsigned.", true},
    [QD_OPTION_S3_SECRET_KEY] = {"s3-secret-key", "AWS_SECRET_ACCESS_KEY", "KEY", NULL,
                                 "That key's secret.", true},
    [QD_OPTION_S3_SESSION_TOKEN] = {"s3-session-token", "AWS_SESSION_TOKEN", "TOKEN", NULL,
                                    "For a temporary key.", true},
    [QD_OPTION_FORMAT] = {"corpus-format", "QUANTD_CORPUS_FORMAT", "FORMAT", NULL,
                          "A corpus's format. By default it is told from the content."},
    [QD_OPTION_FIELD] = {"field", "QUANTD_FIELD", "NAME", NULL,
                         "The column or member that holds a corpus's text."},
};

/* Takes a secret off the command line, which other users of the machine can read. */
static const char *conceal(char *argument) {
    const char *copy = qd_format("%s", argument);
    memset(argument, '*', strlen(argument));
    return copy;
}

bool qd_options_parse(qd_options *options, const qd_command *command, int argc, char **argv,
                      qd_error *err) {
    *options = (qd_options){0};
    struct option flags[QD_OPTION_COUNT + 2] = {{"help", no_argument, NULL, 'h'}};
    for (int i = 0, count = 1; i < QD_OPTION_COUNT; i++) {
        if (!(command->options & 1U << i))
            continue;
        flags[count++] = (struct option){table[i].flag, required_argument, NULL, i};
        const char *inherited = getenv(table[i].variable);
        options->value[i] = inherited && *inherited ? inherited : table[i].fallback;
    }

    for (int found; (found = getopt_long(argc, argv, ":h", flags, NULL)) != -1;) {
        const char *word = argv[optind - 1];
        if (found == '?')
            return qd_fail(err, QD_MALFORMED, "%s has no option %.*s. See quantd --help.",
                           command->name, (int)strcspn(word, "="), word);
        if (found == 'h')
            options->help = true;
        else if (found == ':' || !*optarg)
            return qd_fail(err, QD_MALFORMED, "--%s needs a value.",
                           table[found == ':' ? optopt : found].flag);
        else
            options->value[found] = table[found].secret ? conceal(optarg) : optarg;
    }
    options->operand = argv[optind];
    if (options->help || argc - optind == (command->operand ? 1 : 0))
        return true;
    return qd_fail(err, QD_MALFORMED, "%s takes %s besides its options. See quantd --help.",
                   command->name, command->operand ? command->operand : "nothing");
}

void qd_options_print_help(void) {
    for (int i = 0; i < QD_OPTION_COUNT; i++) {
        printf("  --%s %s, or %s", table[i].flag, table[i].placeholder, table[i].variable);
        if (table[i].fallback)
            printf(" (default: %s)", table[i].fallback);
        printf("\n      %s\n", table[i].help);
    }
}

bool qd_options_is_secret(const char *entry) {
    for (int i = 0; i < QD_OPTION_COUNT; i++) {
        size_t length = strlen(table[i].variable);
        if (table[i].secret && strncmp(entry, table[i].variable, length) == 0 &&
            entry[length] == '=')
            return true;
    }
    return false;
}
