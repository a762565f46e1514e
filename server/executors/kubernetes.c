/* A worker as a Kubernetes batch Job. It is tried once, since the daemon counts the crashes. */
#include <string.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "server/executors/executor.h"
#include "server/process/child.h"
#include "server/remote/kubernetes.h"

#define JOBS "apis/batch/v1", "jobs"

static json_t *member(const json_t *object, const char *outer, const char *inner) {
    return json_object_get(json_object_get(object, outer), inner);
}

/* The same, made as an object if it is absent. */
static json_t *section(json_t *object, const char *key) {
    if (!json_object_get(object, key))
        json_object_set_new(object, key, json_object());
    return json_object_get(object, key);
}

static json_t *read_template(const qd_executor *self, qd_error *err) {
    json_auto_t *pod =
        qd_json_parse(self->template, strlen(self->template), 0, "--worker-template", err);
    if (!pod)
        qd_error_prefix(err, "A Pod template must be JSON, and not YAML");
    if (pod && !qd_json_string(json_array_get(member(pod, "spec", "containers"), 0), "image")) {
        qd_error_set(err, QD_INVALID,
                     "--worker-template must be a Pod template, with spec.containers[0].image.");
        return NULL;
    }
    return json_incref(pod);
}

static bool check(const qd_executor *self, qd_error *err) {
    if (!self->template)
        return qd_fail(err, QD_MALFORMED,
                       "--executor kubernetes needs --worker-template: a Pod template, in JSON, "
                       "with quantd's image and the data folder's volume.");
    json_auto_t *pod = read_template(self, err);
    return pod && qd_kubernetes_check(self->settings, err);
}

/* Keeps the template's kind of GPU, such as nvidia.com/mig-3g.40gb, and a larger count. */
static void ask_for_gpus(json_t *resources, json_int_t count) {
    static const char maker[] = "nvidia.com/";
    json_t *limits = section(resources, "limits"), *value;
    const char *kind = "nvidia.com/gpu", *name;
    json_object_foreach (limits, name, value)
        if (strncmp(name, maker, strlen(maker)) == 0)
            kind = name;
    const char *text = qd_json_string(limits, kind);
    if ((text ? strtoll(text, NULL, 10) : qd_json_integer(limits, kind)) < count)
        json_object_set_new(limits, kind, json_integer(count));
    json_object_del(json_object_get(resources, "requests"), kind); /* it must equal the limit */
}

static void describe_worker(json_t *pod, const qd_work *work) {
    json_t *spec = json_object_get(pod, "spec");
    json_t *container = json_array_get(json_object_get(spec, "containers"), 0);
    json_object_set_new(spec, "restartPolicy", json_string("Never"));
    json_object_update_new(
        container, json_pack("{ss s[sss] s[sssss]}", "workingDir", work->folder, "command",
                             "/bin/sh", "-c", "exec \"$0\" \"$@\" >>worker.log 2>&1", "args",
                             qd_child_program(), "run", work->folder, "--device", work->device));
    json_t *resources = section(container, "resources");
    json_auto_t *memory =
        json_pack("{so}", "memory", json_sprintf("%lldMi", (long long)(work->host_bytes >> 20)));
    if (!member(resources, "limits", "memory")) /* which is then the request too */
        json_object_update_missing(section(resources, "requests"), memory);
    if (work->gpus)
        ask_for_gpus(resources, work->gpus);
}

static bool submit(const qd_executor *self, qd_work *work, qd_error *err) {
    json_auto_t *pod = read_template(self, err);
    describe_worker(pod, work);
    json_auto_t *job =
        json_pack("{ss ss s{ss s{ss}} s{si sO}}", "apiVersion", "batch/v1", "kind", "Job",
                  "metadata", "name", work->name, "labels", "app.kubernetes.io/managed-by",
                  "quantd", "spec", "backoffLimit", 0, "template", pod);
    json_auto_t *made = qd_kubernetes_call(self->settings, "POST", JOBS, "", job, err);
    return made || err->code == QD_CONFLICT; /* an earlier try got through */
}

static bool has_ended(const json_t *job) {
    size_t i;
    const json_t *condition;
    json_array_foreach (member(job, "status", "conditions"), i, condition)
        if (qd_json_is(condition, "status", "True") &&
            (qd_json_is(condition, "type", "Complete") || qd_json_is(condition, "type", "Failed")))
            return true;
    return false;
}

/* The most telling text that a Pod's status has. */
static const char *reason_of(const json_t *status) {
    const json_t *state =
        json_object_get(json_array_get(json_object_get(status, "containerStatuses"), 0), "state");
    const json_t *reasons[] = {
        json_object_get(status, "reason"), member(state, "terminated", "reason"),
        member(state, "waiting", "reason"),
        json_object_get(json_array_get(json_object_get(status, "conditions"), 0), "message"),
        json_object_get(status, "phase")};
    for (size_t i = 0; i < QD_COUNT(reasons); i++)
        if (json_is_string(reasons[i]))
            return json_string_value(reasons[i]);
    return "no Pod";
}

static bool poll(const qd_executor *self, qd_work *work, qd_sighting *seen, qd_error *err) {
    QD_AUTOFREE char *item = qd_format("/%s", work->name);
    QD_AUTOFREE char *query = qd_format("?labelSelector=job-name%%3D%s", work->name);
    *seen = (qd_sighting){QD_ABSENT};
    json_auto_t *job = qd_kubernetes_call(self->settings, "GET", JOBS, item, NULL, err);
    if (!job)
        return err->code == QD_NOT_FOUND;
    json_auto_t *pods =
        qd_kubernetes_call(self->settings, "GET", "api/v1", "pods", query, NULL, err);
    const json_t *status =
        json_object_get(json_array_get(json_object_get(pods, "items"), 0), "status");
    seen->state = has_ended(job)                                      ? QD_ENDED
                  : !status || qd_json_is(status, "phase", "Pending") ? QD_PENDING
                                                                      : QD_RUNNING;
    qd_error_set(&seen->why, QD_OK,
                 seen->state == QD_ENDED ? "ended in the Job %s (%s)"
                                         : "The Job %s is waiting (%s)",
                 work->name, reason_of(status));
    return pods != NULL;
}

/* Deleted in the foreground, a Job stays until its Pod has gone. */
static bool cancel(const qd_executor *self, qd_work *work, qd_error *err) {
    QD_AUTOFREE char *item = qd_format("/%s?propagationPolicy=Foreground", work->name);
    json_auto_t *left = qd_kubernetes_call(self->settings, "DELETE", JOBS, item, NULL, err);
    return left ? qd_fail(err, QD_CONFLICT, "Kubernetes is ending the worker.")
                : err->code == QD_NOT_FOUND;
}

const qd_executor qd_kubernetes_executor = {"kubernetes", true, check, submit, poll, cancel};
