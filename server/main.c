#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/device/discovery.h"
#include "core/estimate/estimate.h"
#include "core/selftest/selftest.h"
#include "core/store/check.h"
#include "core/store/lifecycle.h"
#include "core/text/corpus.h"
#include "core/worker/check_checkpoint.h"
#include "core/worker/run.h"
#include "server/client/interrupt.h"
#include "server/client/quantize.h"
#include "server/devices.h"
#include "server/process/child.h"
#include "server/process/cli.h"
#include "server/serve.h"

enum { EXIT_USAGE = 2, EXIT_GATE_MISSED = 3, EXIT_INTERRUPTED = 130 };

static void print_json(json_t *value) {
    QD_AUTOFREE char *text = qd_json_text(value);
    fputs(text, stdout);
    fflush(stdout); /* the answer stands even if a back end fails while the process ends */
    json_decref(value);
}

static bool run_job(const qd_cli_options *options, qd_error *err) {
    QD_AUTOFREE char *plan = qd_format("%s/job.json", options->operands[0]);
    if (!qd_path_exists(plan))
        return qd_fail(err, QD_INVALID, "%s has no job.json, so it is not a job's folder.",
                       options->operands[0]);
    /* An engine that has lost touch with a node may start a second worker, which then waits. */
    QD_AUTOFREE char *path = qd_format("%s/lock", options->operands[0]);
    flock(open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600), LOCK_EX);
    QD_AUTOFREE char *device = qd_device_resolve(options->value[QD_CLI_DEVICE], err);
    return device && qd_job_run(options->operands[0], device);
}

static bool run_selftest(const qd_cli_options *options, qd_error *err) {
    QD_AUTOFREE char *device = qd_device_resolve(options->value[QD_CLI_DEVICE], err);
    return device && (qd_selftest_run(device) || qd_fail(err, QD_DEVICE, "The self-test failed."));
}

static bool check_store(const qd_cli_options *options, qd_error *err) {
    json_auto_t *report = qd_store_check(options->value[QD_CLI_DATA], err);
    if (!report)
        return false;
    const json_t *faults = json_object_get(report, "faults");
    for (size_t i = 0; i < json_array_size(faults); i++)
        puts(json_string_value(json_array_get(faults, i)));
    printf("Checked %lld files of %lld bytes.%s\n", qd_json_integer(report, "files"),
           qd_json_integer(report, "bytes"), json_array_size(faults) ? "" : " No faults.");
    return !json_array_size(faults) ||
           qd_fail(err, QD_INVALID,
                   "Upload those files again, which mends them, or restore them from a backup. An "
                   "artifact can be deleted and made again.");
}

static bool recover_store(const qd_cli_options *options, qd_error *err) {
    QD_AUTOFREE char *aside = NULL;
    umask(0077);
    if (!qd_store_recover(options->value[QD_CLI_DATA], &aside, err))
        return false;
    if (aside)
        printf("What the database does not know is now in %s.\n", aside);
    puts("The server can start. `quantd check` names any file that is missing.");
    return true;
}

static bool list_devices(const qd_cli_options *options, qd_error *err) {
    (void)err;
    print_json(qd_devices_report(options->value[QD_CLI_DEVICE]));
    return true;
}

/* As qd_child_ask reads it. Steals `answer`. */
static bool print_answer(json_t *answer, const qd_error *fault) {
    bool ok = answer != NULL;
    print_json(ok ? answer : json_pack("{so}", "error", qd_child_error_json(fault)));
    return ok;
}

static bool inspect_checkpoint(const qd_cli_options *options, qd_error *err) {
    (void)err;
    qd_error fault;
    return print_answer(qd_job_check_checkpoint(options->operands[0], &fault), &fault);
}

static bool inspect_corpus(const qd_cli_options *options, qd_error *err) {
    (void)err;
    qd_error fault;
    return print_answer(qd_corpus_describe(options->operands[0], options->value[QD_CLI_FORMAT],
                                           options->value[QD_CLI_FIELD], &fault),
                        &fault);
}

static bool estimate_job(const qd_cli_options *options, qd_error *err) {
    (void)err;
    qd_error fault;
    QD_AUTOFREE char *device = qd_device_resolve(options->value[QD_CLI_DEVICE], &fault);
    return print_answer(device ? qd_job_estimate(options->operands[0], device, &fault) : NULL,
                        &fault);
}

static void answer_with_fault(bool out_of_memory, const char *message) {
    qd_error fault;
    qd_error_set(&fault, out_of_memory ? QD_NO_MEMORY : QD_DEVICE, "%s", message);
    print_answer(NULL, &fault);
    _exit(EXIT_FAILURE);
}

static bool show_free_memory(const qd_cli_options *options, qd_error *err) {
    (void)err;
    qd_error fault;
    QD_AUTOFREE char *device = qd_device_resolve(options->value[QD_CLI_DEVICE], &fault);
    return print_answer(device ? qd_device_free_memory(device, answer_with_fault, &fault) : NULL,
                        &fault);
}

static const qd_command commands[] = {
    {"quantize", "MODEL_DIR [CORPUS]",
     1ULL << QD_CLI_TOKEN | 1ULL << QD_CLI_DEVICE | ~0ULL << QD_CLI_FORMAT, qd_client_quantize,
     "Quantize a model into -o OUT. Takes --token, --device, and those from --corpus-format on."},
    {"serve", "", (1ULL << QD_CLI_FORMAT) - 1, qd_serve,
     "Run the HTTP server. Takes the options from --data to --s3-session-token."},
    {"run", "JOB_DIR", 1ULL << QD_CLI_DEVICE, run_job,
     "Run or resume the job in a folder, as the server's workers do. Takes --device."},
    {"estimate", "JOB_DIR", 1ULL << QD_CLI_DEVICE, estimate_job,
     "Estimate that job's time, memory and disk, as JSON. Takes --device."},
    {"selftest", "", 1ULL << QD_CLI_DEVICE, run_selftest,
     "Check a device's arithmetic against the CPU's. Takes --device."},
    {"check", "", 1ULL << QD_CLI_DATA, check_store,
     "Verify every stored file and the database, and name what is damaged. Takes --data."},
    {"recover", "", 1ULL << QD_CLI_DATA, recover_store,
     "Go on with a lost or older database, setting aside what it does not know. Takes --data."},
    {"devices", "", 1ULL << QD_CLI_DEVICE, list_devices,
     "List this machine's devices as JSON, with why any cannot be used. Takes --device."},
    {"free", "", 1ULL << QD_CLI_DEVICE, show_free_memory,
     "Print a device's free memory, as JSON. Takes --device."},
    {"inspect", "MODEL_DIR", 0, inspect_checkpoint,
     "Check a checkpoint as an upload is checked, and describe it or its fault as JSON."},
    {"inspect-corpus", "FILE", 1ULL << QD_CLI_FORMAT | 1ULL << QD_CLI_FIELD, inspect_corpus,
     "The same for a corpus. Takes --corpus-format and --field."},
};

static int print_help(void) {
    puts("quantd quantizes language models, over HTTP.\n\n"
         "Usage: quantd COMMAND [OPTION...]\n       quantd --help | --version\n\nCommands:");
    for (size_t i = 0; i < QD_COUNT(commands); i++)
        printf("  %s %s\n      %s\n", commands[i].name, commands[i].operands, commands[i].help);
    puts("\nOptions:");
    qd_cli_print_help();
    return EXIT_SUCCESS;
}

static int run_command(const qd_command *command, int argc, char **argv) {
    static qd_cli_options options; /* what it allocates is kept for the life of the process */
    qd_error err = {0};
    if (qd_cli_parse(&options, command, argc, argv, &err)) {
        if (options.help)
            return print_help();
        if (command->run(&options, &err))
            return EXIT_SUCCESS;
    }
    if (err.code != QD_OK)
        fprintf(stderr, "quantd: %s\n", err.message);
    if (qd_interrupted())
        return EXIT_INTERRUPTED;
    if (err.code == QD_GATE_MISSED)
        return EXIT_GATE_MISSED;
    return err.code == QD_MALFORMED ? EXIT_USAGE : EXIT_FAILURE;
}

int main(int argc, char **argv) {
    qd_child_follow_parent();
    const char *word = argc > 1 ? argv[1] : "";
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0)
        return print_help();
    if (strcmp(word, "--version") == 0) {
        puts("quantd " QD_VERSION);
        return EXIT_SUCCESS;
    }
    for (size_t i = 0; i < QD_COUNT(commands); i++)
        if (strcmp(word, commands[i].name) == 0)
            return run_command(&commands[i], argc - 1, argv + 1);
    fputs("quantd: Start with a command, as in `quantd serve`. See quantd --help.\n", stderr);
    return EXIT_USAGE;
}
