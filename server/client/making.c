#include "server/client/making.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/plan/gates.h"
#include "core/plan/identity.h"
#include "core/plan/options.h"
#include "core/plan/schema.h"
#include "server/client/job.h"

/* Also where both lack it. */
static bool agree(const json_t *first, const json_t *second, const char *key) {
    const json_t *a = json_object_get(first, key), *b = json_object_get(second, key);
    return a == b || json_equal(a, b);
}

static const json_t *input_of(const json_t *job, const char *role) {
    return json_object_get(json_object_get(job, "inputs"), role);
}

static bool holds_out(const json_t *job) {
    return input_of(job, "corpus") &&
           qd_same_input(input_of(job, "corpus"), input_of(job, "evaluation_corpus"));
}

/* A name may have come to stand for other rows. */
static bool has_evaluation_inputs_of(const json_t *job, const json_t *plan) {
    const char *role;
    const json_t *input;
    json_object_foreach (json_object_get(plan, "inputs"), role, input)
        if (qd_is_evaluation_role(role) && !qd_same_input(input_of(job, role), input))
            return false;
    return true;
}

/* Whether the job has measured and judged just what is asked. */
static bool has_evaluation_of(const json_t *job, const json_t *plan, const json_t *asked) {
    return qd_client_job_is_complete(job) && agree(job, plan, "evaluation") &&
           has_evaluation_inputs_of(job, plan) &&
           (!json_object_get(asked, "gates") || agree(job, asked, "gates"));
}

/* A name and a webhook belong to one job, so a request for others needs its own. */
static bool is_candidate(const json_t *job, const json_t *asked) {
    return qd_json_string(job, "artifact") && !qd_client_job_is_unfinished(job) &&
           agree(job, asked, "checkpoint") && agree(job, asked, "corpus") &&
           (!json_object_get(asked, "name") || agree(job, asked, "name")) &&
           (!json_object_get(asked, "webhook") || agree(job, asked, "webhook"));
}

static bool has_missed(const json_t *job) {
    return qd_gates_missed(json_object_get(json_object_get(job, "result"), "gates"));
}

/* A gate that was missed, or never judged, stays with its artifact. Such a job has kept its blocks,
 * so other gates get a new job that takes them over, unless the artifact holds the wanted name. */
static bool is_twin(const json_t *job, const json_t *plan, const json_t *asked) {
    bool unjudged = json_object_get(job, "gates") && !qd_client_job_is_complete(job);
    bool clean = !has_missed(job) && (!unjudged || json_object_get(asked, "name"));
    return qd_json_string(job, "fingerprint") && agree(job, plan, "fingerprint") &&
           holds_out(job) == holds_out(plan) &&
           (clean || (agree(job, asked, "gates") && has_evaluation_of(job, plan, asked)));
}

/* A dry run takes seconds, so there is one at most. It leaves out the name and the destination,
 * which an earlier run may have taken. */
static bool ensure_plan(const qd_inputs *inputs, json_t **plan, qd_error *err) {
    json_auto_t *request = json_copy(inputs->request);
    qd_job_request_drop_metadata(request);
    if (!*plan)
        *plan = qd_client_job_plan(inputs->connection, request, err);
    return *plan != NULL;
}

/* Sets *twin to the newest job whose artifact can stand for the one that is asked for, if any. */
static bool find_twin(const qd_inputs *inputs, const json_t *asked, json_t **plan, json_t **twin,
                      qd_error *err) {
    qd_exchange list = {.method = "GET", .path = "/v1/jobs?type=quantize&limit=1000"};
    json_auto_t *jobs = qd_connection_ask(inputs->connection, &list, err);
    json_t *job;
    size_t i;
    json_array_foreach (json_object_get(jobs, "data"), i, job) {
        if (!is_candidate(job, asked))
            continue;
        /* That is the same command's job, and a retry keeps even more of its work. */
        if (!qd_client_job_is_complete(job) && json_equal(json_object_get(job, "submitted"), asked))
            break;
        if (!ensure_plan(inputs, plan, err))
            return false;
        if (is_twin(job, *plan, asked)) {
            *twin = json_incref(job);
            break;
        }
    }
    return jobs != NULL;
}

/* An OUT that an earlier run made may be brought up to date, but never gets other weights. */
static bool check_delivered(const qd_inputs *inputs, json_t **plan, qd_error *err) {
    const qd_workspace *workspace = inputs->workspace;
    return !workspace->delivered ||
           (ensure_plan(inputs, plan, err) &&
            (agree(*plan, json_object_get(workspace->notes, "delivered"), "fingerprint") ||
             qd_fail(err, QD_CONFLICT,
                     "%s holds an artifact that was made from other inputs or options. Move it, or "
                     "give -o another name.",
                     workspace->out)));
}

static bool run_job(qd_inputs *inputs, qd_order order, json_t **job, qd_error *err) {
    *job = qd_client_job_run(inputs->connection, inputs->workspace, order, err);
    return *job && qd_client_job_check(*job, err);
}

/* A job of another type on the artifact, with those of the request's options that it takes. */
static json_t *sequel_request(const json_t *request, const json_t *job, const char *type) {
    json_auto_t *schema = qd_job_schema();
    json_t *sequel =
        json_pack("{ss ss}", "type", type, "artifact", qd_json_string(job, "artifact"));
    const char *key;
    json_t *value, *taker;
    size_t i;
    json_object_foreach ((json_t *)request, key, value) {
        const json_t *option = json_object_get(json_object_get(schema, "properties"), key);
        json_array_foreach (json_object_get(option, "x-job-types"), i, taker)
            if (json_equal(taker, json_object_get(sequel, "type")))
                json_object_set(sequel, key, value);
    }
    return sequel;
}

static bool run_sequel(qd_making *making, qd_inputs *inputs, const char *type, json_t **job,
                       qd_error *err) {
    json_auto_t *request = sequel_request(inputs->request, making->job, type);
    json_auto_t *context = qd_inputs_identity(inputs);
    json_object_set(context, "after", json_object_get(making->job, "id"));
    return run_job(inputs, (qd_order){.request = request, .context = context}, job, err);
}

static bool take_twin(qd_making *making, qd_inputs *inputs, const json_t *twin, const json_t *plan,
                      const json_t *asked, qd_error *err) {
    qd_screen_line(stderr, "An earlier job has made these weights, as the artifact %s.",
                   qd_json_string(twin, "artifact"));
    if (json_object_get(asked, "labels") && !agree(twin, asked, "labels"))
        qd_screen_line(stderr, "It keeps the labels that it has.");
    making->job = qd_client_job_follow(inputs->connection, inputs->workspace, twin, err);
    if (!making->job || (json_is_object(json_object_get(plan, "evaluation")) &&
                         !has_evaluation_of(twin, plan, asked) &&
                         !run_sequel(making, inputs, "evaluate", &making->evaluation, err)))
        return false;
    const json_t *judge = making->evaluation ? making->evaluation : twin;
    bool held_back = has_missed(judge) && !qd_json_flag(asked, "publish_missed_gates");
    bool published = qd_json_is(twin, "state", "succeeded") && agree(twin, asked, "destination");
    return !json_object_get(asked, "destination") || held_back || published ||
           run_sequel(making, inputs, "publish", &making->publication, err);
}

static bool attempt(qd_making *making, qd_inputs *inputs, bool afresh, qd_error *err) {
    /* In the form in which a job shows it. */
    QD_JOB_OPTIONS options = {0};
    if (!qd_job_options_read(&options, inputs->request, err))
        return false;
    json_auto_t *asked = qd_job_options_request(&options);
    json_auto_t *plan = NULL;
    json_auto_t *twin = NULL;
    json_auto_t *context = qd_inputs_identity(inputs);
    qd_order order = {.request = inputs->request, .context = context, .afresh = afresh};
    qd_making_free(making);
    return check_delivered(inputs, &plan, err) &&
           (afresh || find_twin(inputs, asked, &plan, &twin, err)) &&
           (twin ? take_twin(making, inputs, twin, plan, asked, err)
                 : run_job(inputs, order, &making->job, err));
}

/* Damage is mended twice at most: first the file that the server names, and then all. */
bool qd_making_run(qd_making *making, qd_inputs *inputs, bool afresh, qd_error *err) {
    for (int mendings = 0; !attempt(making, inputs, afresh, err); mendings++) {
        qd_error damage = *err;
        if (damage.code != QD_DAMAGED || mendings == 2)
            return false;
        qd_screen_line(stderr, "%s", damage.message);
        if (!qd_inputs_mend(inputs, mendings ? NULL : damage.message, err))
            return false;
    }
    return true;
}

void qd_making_free(qd_making *making) {
    json_decref(making->job);
    json_decref(making->evaluation);
    json_decref(making->publication);
    *making = (qd_making){0};
}
