/* Prometheus's text format. Labels come from the route table and the store's own words, never from
 * a request, so they need no escaping and their number is bounded. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "api/routes.h"
#include "core/base/json.h"
#include "core/base/memory.h"

static const double bounds[] = {0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 600};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static json_t *requests;  /* by labels: a count */
static json_t *durations; /* by labels: a count for each bound, one for all, and their sum */

void qd_metrics_count(const qd_api_route *route, unsigned status, double seconds) {
    QD_AUTOFREE char *labels =
        qd_format("method=\"%s\",route=\"%s\"", route ? route->method : "none",
                  route ? route->pattern : "none");
    QD_AUTOFREE char *with_status = qd_format("%s,status=\"%u\"", labels, status);
    pthread_mutex_lock(&mutex);
    requests = requests ? requests : json_object();
    durations = durations ? durations : json_object();
    json_object_set_new(requests, with_status,
                        json_integer(qd_json_integer(requests, with_status) + 1));
    if (!json_object_get(durations, labels))
        json_object_set_new(
            durations, labels,
            qd_json_numbers((double[QD_COUNT(bounds) + 2]){0}, QD_COUNT(bounds) + 2));
    for (size_t i = 0; i < QD_COUNT(bounds) + 2; i++) {
        json_t *cell = json_array_get(json_object_get(durations, labels), i);
        json_real_set(
            cell,
            json_real_value(cell) +
                (i > QD_COUNT(bounds) ? seconds : i == QD_COUNT(bounds) || seconds <= bounds[i]));
    }
    pthread_mutex_unlock(&mutex);
}

static void introduce(FILE *out, const char *name, const char *type, const char *help) {
    fprintf(out, "# HELP quantd_%s %s\n# TYPE quantd_%s %s\n", name, help, name, type);
}

static void write_requests(FILE *out) {
    static const char duration[] = "http_request_duration_seconds";
    const char *labels;
    const json_t *value;
    pthread_mutex_lock(&mutex);
    introduce(out, "http_requests_total", "counter", "Requests since the server started.");
    json_object_foreach (requests, labels, value)
        fprintf(out, "quantd_http_requests_total{%s} %lld\n", labels, json_integer_value(value));
    introduce(out, duration, "histogram", "From a request's headers to the start of its answer.");
    json_object_foreach (durations, labels, value) {
        QD_AUTOFREE double *cells = qd_json_doubles(value);
        size_t i = 0;
        for (; i < QD_COUNT(bounds); i++)
            fprintf(out, "quantd_%s_bucket{%s,le=\"%g\"} %.0f\n", duration, labels, bounds[i],
                    cells[i]);
        fprintf(out, "quantd_%s_bucket{%s,le=\"+Inf\"} %.0f\n", duration, labels, cells[i]);
        fprintf(out, "quantd_%s_sum{%s} %.9g\n", duration, labels, cells[i + 1]);
        fprintf(out, "quantd_%s_count{%s} %.0f\n", duration, labels, cells[i]);
    }
    pthread_mutex_unlock(&mutex);
}

static void write_gauge(FILE *out, const char *name, const char *help, json_int_t value) {
    introduce(out, name, "gauge", help);
    fprintf(out, "quantd_%s %lld\n", name, value);
}

static void write_gauges(FILE *out, const char *name, const char *help, const char *label,
                         const json_t *counts, const char *const values[]) {
    introduce(out, name, "gauge", help);
    for (; *values; values++)
        fprintf(out, "quantd_%s{%s=\"%s\"} %lld\n", name, label, *values,
                qd_json_integer(counts, *values));
}

bool qd_get_metrics(qd_request *request, qd_error *err) {
    json_auto_t *counts = qd_store_census(request->store, err);
    if (!counts)
        return false;
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    introduce(out, "build_info", "gauge", "Always 1, with the version as a label.");
    fputs("quantd_build_info{version=\"" QD_VERSION "\"} 1\n", out);
    write_gauges(out, "jobs", "Jobs that have not been deleted.", "state", counts,
                 (const char *[]){"queued", "running", "succeeded", "failed", "cancelled", NULL});
    write_gauges(out, "objects", "What is stored.", "kind", counts,
                 (const char *[]){"checkpoint", "corpus", "artifact", NULL});
    write_gauge(out, "stored_bytes", "The size of the stored files, each once.",
                qd_json_integer(counts, "bytes"));
    write_gauge(out, "free_bytes", "Room on the data folder's disk.",
                qd_store_free_bytes(request->store));
    write_gauge(out, "unfinished_uploads", "Resumable uploads that are not whole.",
                qd_json_integer(counts, "partials"));
    write_gauge(out, "pending_webhooks", "Deliveries still to be tried.",
                qd_json_integer(counts, "deliveries"));
    write_gauge(out, "devices", "Devices that run jobs.",
                (json_int_t)json_array_size(request->config->devices));
    write_requests(out);
    fclose(out);
    return qd_reply(request, MHD_HTTP_OK, "text/plain; version=0.0.4; charset=utf-8",
                    MHD_create_response_from_buffer(size, text, MHD_RESPMEM_MUST_FREE));
}
