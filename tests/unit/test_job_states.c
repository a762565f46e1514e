/* Random calls on a real store, against a model that is written from the text of jobs.h. */
#include "tests/unit/support.h"

#include <stdio.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/store/lifecycle.h"
#include "core/store/objects.h"
#include "core/store/queue.h"
#include "tests/unit/draw.h"

enum { JOBS = 5, NAMES = 4, STEPS = 6000 };
typedef enum { ABSENT, QUEUED, RUNNING, SUCCEEDED, FAILED, CANCELLED, STATES } job_state;

static const char *const state_names[] = {NULL,        "queued", "running",
                                          "succeeded", "failed", "cancelled"};
static const char *const names[NAMES] = {"a", "b", "c", "d"};

/* ABSENT where the event is refused. */
static const job_state next_state[][STATES] = {
    [QD_JOB_START] = {[QUEUED] = RUNNING},
    [QD_JOB_SUCCEED] = {[RUNNING] = SUCCEEDED},
    [QD_JOB_IMPORTED] = {[RUNNING] = QUEUED},
    [QD_JOB_COMPUTED] = {[RUNNING] = QUEUED},
    [QD_JOB_FAIL] = {[RUNNING] = FAILED},
    [QD_JOB_CRASH] = {[RUNNING] = QUEUED},
    [QD_JOB_SUSPEND] = {[RUNNING] = QUEUED},
    [QD_JOB_CANCEL] = {[QUEUED] = CANCELLED, [RUNNING] = CANCELLED},
    [QD_JOB_RETRY] = {[FAILED] = QUEUED, [CANCELLED] = QUEUED},
};

typedef struct {
    char id[32];
    job_state state;
    bool held, on_device;
    int serial, priority, name, content, crashes;
} job;

static qd_error err;
static void **scratch;
static qd_store *store;

static job jobs[JOBS];
static int submitted;
static int content;       /* of the one corpus; 0: it is not there */
static int makers[NAMES]; /* the serial of each artifact's job; 0: it is not there */
static bool tried[QD_COUNT(next_state)][STATES];

/* Checks a call's outcome, and gives whether it succeeded. */
static bool expect(bool ok, qd_code wanted) {
    if ((ok ? QD_OK : err.code) != wanted)
        fail_msg("Wanted %s, but: %s", qd_code_name(wanted), ok ? "it worked" : err.message);
    return ok;
}

static qd_code conflict_if(bool condition) {
    return condition ? QD_CONFLICT : QD_OK;
}

static bool is_active(const job *j) {
    return j->state == QUEUED || j->state == RUNNING || j->held;
}

/* Whether a job other than `but` holds on to this name, or with -1 any name. */
static bool is_reserved(int name, const job *but) {
    for (const job *j = jobs; j < jobs + JOBS; j++)
        if (j != but && is_active(j) && j->state != SUCCEEDED && j->state != FAILED &&
            (name < 0 || j->name == name))
            return true;
    return false;
}

static bool may_take_name(const job *j) {
    return makers[j->name] ? makers[j->name] == j->serial : !is_reserved(j->name, j);
}

static bool publish(const char *kind, const char *name, int version, const json_t *details) {
    QD_AUTOFREE char *text = qd_format("%d", version);
    scratch_write(scratch, "corpus", qd_view_of(text));
    json_auto_t *files = json_pack("[{ss si ss}]", "path", "corpus", "bytes", (int)strlen(text),
                                   "sha256", qd_hash(text, strlen(text)).hex);
    json_auto_t *record = qd_object_describe(kind, name, files, details);
    json_auto_t *stored = qd_object_publish(store, record, *scratch, &(bool){false}, &err);
    return stored;
}

static void submit(job *j) {
    *j = (job){.serial = ++submitted, .content = content};
    j->on_device = draw_below(2);
    j->priority = draw_below(3);
    j->name = draw_below(NAMES);
    json_auto_t *plan =
        json_pack("{s{ss ss si} s{s{ss ss}} ss s[] s{}}", "request", "type", "quantize", "name",
                  names[j->name], "priority", j->priority, "inputs", "corpus", "kind", "corpus",
                  "name", "text", "lane", j->on_device ? "device" : "import", "warnings", "urls");
    json_auto_t *made = qd_jobs_submit(store, plan, (qd_idempotency){0}, false, &err);
    if (expect(made, content ? conflict_if(!may_take_name(j)) : QD_NOT_FOUND)) {
        snprintf(j->id, sizeof j->id, "%s", qd_json_string(made, "id"));
        j->state = QUEUED;
    }
}

/* For the lane of `like`. */
static void claim(job *like) {
    job *best = NULL;
    for (job *j = jobs; j < jobs + JOBS; j++)
        if (j->state == QUEUED && !j->held && j->on_device == like->on_device &&
            (!best || j->priority > best->priority ||
             (j->priority == best->priority && j->serial < best->serial)))
            best = j;
    json_auto_t *queue = qd_jobs_waiting(store, like->on_device, &err);
    expect(queue, QD_OK);
    assert_int_equal(json_array_size(queue) > 0, best != NULL);
    if (!best)
        return;
    json_auto_t *claimed =
        qd_jobs_claim(store, qd_json_string(json_array_get(queue, 0), "id"),
                      like->on_device ? "local" : NULL, like->on_device ? "cpu" : NULL, &err);
    expect(claimed, QD_OK);
    assert_string_equal(qd_json_string(claimed, "id"), best->id);
    assert_int_equal(qd_json_integer(claimed, "crashes"), best->crashes);
    assert_int_equal(best->content, content);
    tried[QD_JOB_START][QUEUED] = best->held = true;
    best->state = RUNNING;
}

static void move(job *j) {
    qd_job_event event = (qd_job_event)draw_below(QD_COUNT(next_state));
    job_state next = next_state[event][j->state];
    if (event == QD_JOB_START && next) /* that is qd_jobs_claim's to do */
        return;
    tried[event][j->state] = true;
    bool stale = event == QD_JOB_RETRY && (j->content != content || !may_take_name(j));
    json_auto_t *detail = json_pack("{si si}", "crashes", j->crashes + 1, "work", 0);
    bool has_detail = next == SUCCEEDED || next == FAILED || event == QD_JOB_CRASH;
    if (!expect(qd_jobs_move(store, j->id, event, has_detail ? detail : NULL, &err),
                conflict_if(!next || stale)))
        return;
    j->state = next;
    j->on_device &= event != QD_JOB_COMPUTED;
    j->crashes = event == QD_JOB_RETRY ? 0 : j->crashes + (event == QD_JOB_CRASH);
}

static void let_go(job *j) {
    j->held = false;
    j->state = j->state == RUNNING ? QUEUED : j->state;
}

static void release(job *j) {
    if (j->held && expect(qd_jobs_release(store, j->id, &err), QD_OK))
        let_go(j);
}

/* Deleting a held job that has ended waits for its release, so restart() tries that. */
static void delete_job(job *j) {
    if (!j->held && expect(qd_jobs_delete(store, j->id, &err), conflict_if(is_active(j))))
        j->state = ABSENT;
}

/* Any job tries, as does a worker that was cancelled a moment ago. */
static void publish_artifact(job *j) {
    if (makers[j->name])
        return;
    json_auto_t *details = json_pack("{ss}", "job", j->id);
    if (expect(publish("artifact", names[j->name], j->serial, details),
               conflict_if(!may_take_name(j))))
        makers[j->name] = j->serial;
}

static void delete_artifact(int name) {
    if (makers[name] && expect(qd_object_delete(store, "artifact", names[name], &err),
                               conflict_if(is_reserved(name, NULL))))
        makers[name] = 0;
}

static void change_corpus(void) {
    int version = 1 + draw_below(2);
    if (!content && expect(publish("corpus", "text", version, NULL), QD_OK))
        content = version;
    else if (expect(qd_object_delete(store, "corpus", "text", &err),
                    conflict_if(is_reserved(-1, NULL))))
        content = 0;
}

static void open_store(void) {
    QD_AUTOFREE char *folder = qd_format("%s/data", (char *)*scratch);
    store = qd_store_open(folder, &err);
    assert_ok(store, &err);
}

/* Nothing is released first, as when the daemon is killed. */
static void restart(void) {
    qd_store_interrupt(store);
    for (job *j = jobs; j < jobs + JOBS; j++) {
        if (j->held)
            expect(qd_jobs_delete(store, j->id, &err), QD_CONFLICT);
        let_go(j);
    }
    qd_store_close(store);
    open_store();
}

static void compare(void) {
    json_auto_t *list = qd_jobs_list(store, (qd_job_filter){0}, JOBS + 1, &err);
    size_t matched = 0;
    for (size_t i = 0; i < json_array_size(list); i++)
        for (const job *j = jobs; j < jobs + JOBS; j++) {
            const json_t *shown = json_array_get(list, i);
            if (!j->state || !qd_json_is(shown, "id", j->id))
                continue;
            matched++;
            assert_string_equal(qd_json_string(shown, "state"), state_names[j->state]);
            assert_int_equal(qd_json_integer(shown, "finished_at") > 0, j->state > RUNNING);
            assert_int_equal(json_is_object(json_object_get(shown, "error")), j->state == FAILED);
            assert_int_equal(qd_json_is(shown, "artifact", names[j->name]),
                             makers[j->name] == j->serial);
        }
    assert_int_equal(matched, json_array_size(list));
    for (const job *j = jobs; j < jobs + JOBS; j++)
        matched -= j->state != ABSENT;
    assert_int_equal(matched, 0);
}

static void the_store_follows_the_model(void **state) {
    void (*const actions[])(job *) = {
        move, move, move, move, move, move, claim, claim, release, delete_job, publish_artifact};
    scratch = state;
    open_store();
    for (int step = 0; step < STEPS; step++) {
        job *j = &DRAW_FROM(jobs);
        if (!draw_below(100))
            restart();
        else if (!draw_below(8))
            change_corpus();
        else if (!draw_below(16))
            delete_artifact(draw_below(NAMES));
        else
            (j->state ? DRAW_FROM(actions) : submit)(j);
        compare();
    }
    qd_store_close(store);
    for (size_t event = 0; event < QD_COUNT(next_state); event++)
        for (job_state from = QUEUED; from < STATES; from++)
            assert_true(tried[event][from]);
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(the_store_follows_the_model)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
