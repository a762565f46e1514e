#include "server/client/request.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/plan/options.h"
#include "core/plan/schema.h"
#include "core/store/names.h"

static const json_t *property(const json_t *schema, const char *key) {
    return json_object_get(json_object_get(schema, "properties"), key);
}

/* Text stays text where the option wants it, so that name=7 works. */
static json_t *read_value(const json_t *schema, const char *text) {
    const char *type = json_string_value(json_array_get(json_object_get(schema, "type"), 0));
    json_t *value =
        type && strcmp(type, "string") != 0 ? json_loads(text, JSON_DECODE_ANY, NULL) : NULL;
    char *end;
    double number = strtod(text, &end); /* JSON has no .5 */
    if (!value && type && strcmp(type, "number") == 0 && *text && !*end)
        value = json_real(number);
    return value ? value : json_string(text);
}

/* A number of bytes with a unit, as in 4.5GB, or NULL. */
static json_t *read_size(const char *text) {
    static const struct {
        const char *name;
        double bytes;
    } units[] = {{"B", 1},        {"kB", 1e3},     {"MB", 1e6},     {"GB", 1e9},    {"TB", 1e12},
                 {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}};
    size_t length = strspn(text, "0123456789.");
    char *end;
    double number = strtod(text, &end);
    for (size_t i = 0; length && end == text + length && i < QD_COUNT(units); i++)
        if (strcasecmp(end + strspn(end, " "), units[i].name) == 0 &&
            number * units[i].bytes < 0x1p62)
            return json_integer(llround(number * units[i].bytes));
    return NULL;
}

static bool is_size(const char *key) {
    return strcmp(key, "target_bytes") == 0 || strcmp(key, "split_bytes") == 0 ||
           strcmp(key, "memory_limit") == 0;
}

static bool apply(json_t *request, const json_t *schema, const char *setting, qd_error *err) {
    const char *equals = strchr(setting, '=');
    if (!equals || !qd_is_utf8(setting))
        return qd_fail(
            err, QD_MALFORMED,
            "--set takes KEY=VALUE in UTF-8, as in calibration.samples=32, not '%.100s'.", setting);
    QD_AUTOFREE char *path = qd_format("%.*s", (int)(equals - setting), setting);
    char *key = path, *dot = strchr(path, '.');
    if (dot) {
        *dot = '\0';
        key = dot + 1;
        if (!json_is_object(json_object_get(request, path)))
            json_object_set_new(request, path, json_object());
        request = json_object_get(request, path);
        schema = property(schema, path);
    }
    json_t *size = is_size(key) ? read_size(equals + 1) : NULL;
    json_object_set_new(request, key, size ? size : read_value(property(schema, key), equals + 1));
    return true;
}

static bool fill(json_t *request, const qd_cli_options *options, qd_error *err) {
    static const char *const fixed[] = {"type", "checkpoint", "corpus"};
    static const struct {
        qd_cli_option option;
        const char *key;
    } shortcuts[] = {{QD_CLI_METHOD, "method"},
                     {QD_CLI_SCHEME, "scheme"},
                     {QD_CLI_TARGET_BYTES, "target_bytes"},
                     {QD_CLI_EFFORT, "effort"},
                     {QD_CLI_ADAPTER, "adapter"}};
    json_auto_t *schema = qd_job_schema();
    for (size_t i = 0; i < QD_COUNT(shortcuts); i++) {
        const char *value = options->value[shortcuts[i].option];
        QD_AUTOFREE char *setting = value ? qd_format("%s=%s", shortcuts[i].key, value) : NULL;
        if (setting && !apply(request, schema, setting, err))
            return false;
    }
    for (const char **setting = options->settings; *setting; setting++)
        if (!apply(request, schema, *setting, err))
            return false;
    for (size_t i = 0; i < QD_COUNT(fixed); i++)
        if (json_object_get(request, fixed[i]))
            return qd_fail(err, QD_MALFORMED,
                           "--set cannot change %s, which the command and its arguments give.",
                           fixed[i]);
    return true;
}

static bool check(const json_t *request, const qd_cli_options *options, qd_error *err) {
    QD_JOB_OPTIONS job = {0};
    if (!qd_job_options_read(&job, request, err))
        return false;
    const char *name = job.name;
    if (name && !(qd_name_check(name, err) && qd_name_check_for_hub(name, err)))
        return false;
    if (!options->value[QD_CLI_OUTPUT])
        return qd_fail(err, QD_MALFORMED, "Name a new folder for the artifact with -o OUT.");
    return !options->value[QD_CLI_SERVER] || options->value[QD_CLI_TOKEN] ||
           qd_fail(err, QD_MALFORMED,
                   "A named server needs its token, in QUANTD_TOKEN or --token.");
}

json_t *qd_client_request(const qd_cli_options *options, qd_error *err) {
    json_auto_t *request = json_object();
    if (fill(request, options, err) && check(request, options, err))
        return json_incref(request);
    err->code = QD_MALFORMED;
    return NULL;
}
