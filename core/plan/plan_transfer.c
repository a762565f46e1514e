#include "core/plan/plan_transfer.h"

#include <stddef.h>
#include <string.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/plan/gates.h"
#include "core/plan/options.h"

/* The options that may hold a URL. */
static const struct place {
    size_t offset;
    const char *use;  /* what the URL stands for; NULL for an import's kind */
    const char *kind; /* what a name in its place is looked up as; NULL if it must be a URL */
} places[] = {
    {.offset = offsetof(qd_job_options, checkpoint), .use = "checkpoint", .kind = "checkpoint"},
    {.offset = offsetof(qd_job_options, adapter), .use = "checkpoint", .kind = "checkpoint"},
    {.offset = offsetof(qd_job_options, model), .use = "checkpoint", .kind = "model"},
    {.offset = offsetof(qd_job_options, corpus), .use = "corpus", .kind = "corpus"},
    {.offset = offsetof(qd_job_options, evaluation.corpus), .use = "corpus", .kind = "corpus"},
    {.offset = offsetof(qd_job_options, source)},
    {.offset = offsetof(qd_job_options, destination), .use = "destination"},
    {.offset = offsetof(qd_job_options, webhook), .use = "webhook"},
};

static const char *const *field_at(const qd_planner *p, const struct place *place) {
    return (const char *const *)((const char *)&p->options + place->offset);
}

/* Without its user part and its query, which may hold a password or a signature. */
static json_t *public_form(const char *url) {
    if (strncasecmp(url, "http", 4) != 0 || !strstr(url, "://"))
        return json_string(url);
    const char *start = strstr(url, "://") + 3;
    const char *at = memrchr(start, '@', strcspn(start, "/?#")), *host = at ? at + 1 : start;
    return json_sprintf("%.*s%.*s", (int)(start - url), url, (int)strcspn(host, "?#"), host);
}

json_t *qd_plan_urls(qd_planner *p) {
    const char *imported = p->options.kind == QD_IMPORT_CORPUS ? "corpus" : "checkpoint";
    json_t *urls = json_object();
    for (const struct place *place = places; place < places + QD_COUNT(places); place++) {
        const char *const *field = field_at(p, place), *url = *field;
        if (!url || (place->kind && !strstr(url, "://")))
            continue;
        json_object_set_new(
            urls, qd_plan_path(p, field),
            json_pack("{ss ss}", "url", url, "use", place->use ? place->use : imported));
        qd_plan_give(p, field, public_form(url));
    }
    return urls;
}

bool qd_plan_names_sources(const json_t *urls) {
    const char *path;
    const json_t *entry;
    json_object_foreach ((json_t *)urls, path, entry)
        if (qd_json_is(entry, "use", "checkpoint") || qd_json_is(entry, "use", "corpus"))
            return true;
    return false;
}

bool qd_plan_check_names(qd_planner *p) {
    for (const struct place *place = places; place < places + QD_COUNT(places); place++) {
        const char *const *field = field_at(p, place);
        if (!place->kind || !*field || json_object_get(p->urls, qd_plan_path(p, field)))
            continue;
        json_auto_t *record = qd_plan_find(p, field, place->kind);
        if (!record)
            return false;
    }
    return true;
}

bool qd_plan_check_tasks(qd_planner *p) {
    size_t i;
    const json_t *task;
    json_array_foreach (p->options.evaluation.tasks, i, task) {
        const char *name = json_string_value(task);
        if (strstr(name, "://") || strlen(name) != json_string_length(task))
            return qd_fail(
                p->err, QD_INVALID,
                "evaluation.tasks takes the names of stored corpora. Import a source first.");
        json_auto_t *record = qd_plan_find(p, &name, "corpus");
        if (!record)
            return false;
    }
    return true;
}

bool qd_plan_import(qd_planner *p) {
    if (!p->options.source)
        return qd_fail(p->err, QD_INVALID,
                       "An import job needs \"source\": a URL such as hf://ORG/REPO.");
    bool read_as = p->options.corpus_format || p->options.field;
    return !read_as || p->options.kind == QD_IMPORT_CORPUS ||
           qd_fail(p->err, QD_INVALID,
                   "corpus_format and field are for a corpus. Set kind to corpus.");
}

bool qd_plan_publish(qd_planner *p) {
    json_auto_t *artifact = qd_plan_input(p, "artifact", &p->options.artifact, "artifact");
    if (!artifact)
        return false;
    if (!p->options.destination)
        return qd_fail(p->err, QD_INVALID,
                       "A publish job needs \"destination\": s3://BUCKET/PREFIX.");
    /* So that a prefix which holds a part of this very artifact is not refused. */
    json_object_set(json_object_get(p->urls, "destination"), "artifact",
                    qd_job_options_get(&p->options, &p->options.artifact));
    return qd_gates_allow_publishing(artifact, p->options.publish_missed_gates, p->err);
}
