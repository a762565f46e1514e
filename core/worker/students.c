#include "core/worker/students.h"

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/flips.h"
#include "core/eval/perplexity.h"
#include "core/quant/plain.h"
#include "core/worker/cache.h"
#include "core/worker/conditions.h"
#include "core/worker/progress.h"

enum { ARTIFACT, REFERENCE };

struct qd_students {
    qd_evaluation *e;
    qd_scored_models models;
    qd_plain_weights plain;
    char *cache_path; /* of the reference's figures */
    /* Each one's "flips", "domains" and "perplexity", and as "builtin" the last for the domains'
     * samples. The reference's are NULL if they are not wanted. */
    json_t *figures[QD_MOST_STUDENTS];
};

static bool rounds_plainly(const qd_recipe *recipe) {
    return !qd_recipe_needs_text(recipe) && recipe->transform == QD_NO_TRANSFORM &&
           !recipe->rounding.clip_search;
}

bool qd_runs_reference(const qd_job_options *options, const qd_recipe *recipe) {
    return options->evaluation.reference && !rounds_plainly(recipe);
}

static bool open_reference(qd_students *self, const qd_assignment *assignment, int64_t budget) {
    const qd_evaluation *e = self->e;
    self->cache_path = qd_worker_cache_path(
        e->w, "reference",
        json_pack("[o, o]", qd_evaluation_key(e), qd_assignment_to_json(e->arch, assignment)));
    if (!self->cache_path)
        return false;
    if (qd_path_exists(self->cache_path)) {
        self->figures[REFERENCE] = qd_json_load(self->cache_path, 0, e->w->err);
        return self->figures[REFERENCE];
    }
    self->figures[REFERENCE] = json_object();
    self->plain = qd_plainly_rounded(self->models.teacher->weights, assignment);
    self->models.students[self->models.count++] =
        qd_model_new(e->w->device, &self->plain.weights, budget);
    return true;
}

qd_students *qd_students_new(qd_evaluation *e, const qd_recipe *recipe, int64_t budget) {
    qd_students *self = QD_NEW(qd_students, 1);
    *self = (qd_students){.e = e,
                          .models = {.teacher = e->models[QD_TEACHER],
                                     .students = {e->models[QD_QUANTIZED]},
                                     .count = 1},
                          .figures = {json_object()}};
    if (!e->w->options.evaluation.reference)
        return self;
    if (rounds_plainly(recipe))
        self->figures[REFERENCE] = json_incref(self->figures[ARTIFACT]);
    else if (!open_reference(self, recipe->assignment, budget)) {
        qd_students_free(self);
        return NULL;
    }
    return self;
}

void qd_students_free(qd_students *self) {
    if (!self)
        return;
    qd_model_free(self->models.students[REFERENCE]);
    json_decref(self->figures[ARTIFACT]);
    json_decref(self->figures[REFERENCE]);
    free(self->cache_path);
    free(self);
}

/* Sets each student's figure `name`. */
static void score(qd_students *self, const char *name, qd_scored_text text, qd_part_kind part) {
    QD_AUTOFREE char *work = qd_format("%s-of-%d", name, self->models.count);
    QD_AUTOFREE char *journal = qd_evaluation_journal(self->e, work);
    json_auto_t *reports =
        qd_perplexity(self->models, text, journal, qd_worker_begin(self->e->w, part));
    for (int32_t i = 0; i < self->models.count; i++)
        json_object_set(self->figures[i], name, json_array_get(reports, (size_t)i));
}

json_t *qd_students_domains(qd_students *self) {
    const qd_domains *domains = &self->e->domains;
    score(self, "builtin",
          (qd_scored_text){
              .samples = &domains->samples, .lead = domains->lead, .draws = QD_DOMAIN_DRAWS},
          QD_PART_DOMAINS);
    for (int32_t i = 0; i < self->models.count; i++)
        json_object_set_new(self->figures[i], "domains",
                            qd_domains_part(domains, json_object_get(self->figures[i], "builtin")));
    json_t *part = json_deep_copy(json_object_get(self->figures[ARTIFACT], "domains")), *plain;
    size_t i;
    json_array_foreach (json_object_get(self->figures[REFERENCE], "domains"), i, plain)
        json_object_set(json_array_get(part, i), "reference_kl", json_object_get(plain, "kl"));
    return part;
}

/* Borrowed; NULL if there is none. */
static json_t *perplexity_of(const qd_students *self, int student) {
    return json_object_get(self->figures[student],
                           self->e->builtin_only ? "builtin" : "perplexity");
}

void qd_students_add_perplexity(qd_students *self) {
    const qd_evaluation *e = self->e;
    if (e->samples.count && !e->builtin_only)
        score(self, "perplexity",
              (qd_scored_text){
                  .samples = &e->samples, .lead = 1, .draws = e->w->options.evaluation.draws},
              QD_PART_PERPLEXITY);
    json_object_set(e->parts, "perplexity", perplexity_of(self, ARTIFACT));
}

void qd_students_add_flips(qd_students *self) {
    const qd_evaluation *e = self->e;
    json_t *details = json_array();
    for (int32_t i = 0; i < self->models.count; i++) {
        QD_AUTOFREE char *journal =
            qd_evaluation_journal(e, i == ARTIFACT ? "flips" : "reference-flips");
        json_object_set_new(self->figures[i], "flips",
                            qd_flips(i == ARTIFACT ? details : NULL, &e->traces[QD_TEACHER],
                                     self->models.teacher, self->models.students[i], journal,
                                     qd_worker_begin(e->w, QD_PART_FLIPS)));
    }
    json_object_set(e->parts, "flips", json_object_get(self->figures[ARTIFACT], "flips"));
    json_object_set_new(e->parts, "flip_details", details);
}

bool qd_students_add_reference(qd_students *self) {
    qd_worker *w = self->e->w;
    const json_t *figures = self->figures[REFERENCE];
    if (figures)
        json_object_set_new(self->e->parts, "reference",
                            json_pack("{s:O*, s:O*}", "flips", json_object_get(figures, "flips"),
                                      "perplexity", perplexity_of(self, REFERENCE)));
    return !self->models.students[REFERENCE] || !qd_worker_may_share(w) ||
           qd_json_save(self->cache_path, figures, w->err);
}
