/* Planning what a job fetches and sends, which the daemon does and no worker. */
#include <string.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/job/planner.h"

/* The options that may hold a URL, and what it stands for. */
static const struct {
    const char *path, *use;
    bool may_be_name;
} places[] = {
    {"checkpoint", "checkpoint", true},    {"adapter", "checkpoint", true},
    {"model", "checkpoint", true},         {"corpus", "corpus", true},
    {"evaluation.corpus", "corpus", true}, {"source", NULL},
    {"destination", "destination"},        {"webhook", "webhook"},
};

/* Without its user part and its query, which may hold a password or a signature. */
static json_t *public_form(const char *url) {
    if (strncasecmp(url, "http", 4) != 0 || !strstr(url, "://"))
        return json_string(url);
    const char *start = strstr(url, "://") + 3;
    const char *at = memrchr(start, '@', strcspn(start, "/?#")), *host = at ? at + 1 : start;
    return json_sprintf("%.*s%.*s", (int)(start - url), url, (int)strcspn(host, "?#"), host);
}

json_t *qd_plan_urls(qd_planner *p) {
    json_t *urls = json_object();
    for (size_t i = 0; i < QD_COUNT(places); i++) {
        const char *path = places[i].path, *url = qd_json_string(p->options, path);
        const char *use = places[i].use ? places[i].use : qd_json_string(p->options, "kind");
        if (!url || (places[i].may_be_name && !strstr(url, "://")))
            continue;
        json_object_set_new(urls, path, json_pack("{ss ss}", "url", url, "use", use));
        json_t *shown = public_form(url);
        json_object_set(p->given, path, shown);
        json_object_set_new(p->options, path, shown);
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
    for (size_t i = 0; i < QD_COUNT(places); i++) {
        const char *path = places[i].path;
        if (!places[i].may_be_name || !json_object_get(p->options, path) ||
            json_object_get(p->urls, path))
            continue;
        json_auto_t *record =
            qd_plan_find(p, path, strcmp(path, "model") == 0 ? path : places[i].use);
        if (!record)
            return false;
    }
    return true;
}

bool qd_plan_import(qd_planner *p) {
    if (!json_object_get(p->options, "source"))
        return qd_fail(p->err, QD_INVALID,
                       "An import job needs \"source\": a URL such as hf://ORG/REPO.");
    bool read_as =
        json_object_get(p->options, "corpus_format") || json_object_get(p->options, "field");
    return !read_as || qd_json_is(p->options, "kind", "corpus") ||
           qd_fail(p->err, QD_INVALID,
                   "corpus_format and field are for a corpus. Set kind to corpus.");
}

bool qd_plan_publish(qd_planner *p) {
    json_auto_t *artifact = qd_plan_input(p, "artifact", "artifact", "artifact");
    if (!artifact)
        return false;
    if (!json_object_get(p->options, "destination"))
        return qd_fail(p->err, QD_INVALID,
                       "A publish job needs \"destination\": s3://BUCKET/PREFIX.");
    /* So that a prefix which holds a part of this very artifact is not refused. */
    json_object_set(json_object_get(p->urls, "destination"), "artifact",
                    json_object_get(p->options, "artifact"));
    return qd_gates_allow_publishing(artifact, p->options, p->err);
}
