#include "core/plan/plan.h"

#include <stdlib.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/base/model_files.h"
#include "core/checkpoint/identity.h"
#include "core/plan/gates.h"
#include "core/plan/grid_budget.h"
#include "core/plan/identity.h"
#include "core/plan/options.h"
#include "core/plan/plan_calibration.h"
#include "core/plan/plan_decoding.h"
#include "core/plan/plan_evaluation.h"
#include "core/plan/plan_gates.h"
#include "core/plan/plan_method.h"
#include "core/plan/plan_scheme.h"
#include "core/plan/plan_transfer.h"
#include "core/plan/planner.h"
#include "core/plan/settings.h"

static const char *input_text(const qd_planner *p, const char *role, const char *key) {
    return qd_json_string(json_object_get(p->inputs, role), key);
}

/* A checkpoint or an adapter. An artifact will lack the files that its upload left out. */
static json_t *find_folder(qd_planner *p, const char *const *field, const char *kind) {
    json_t *record = qd_plan_input(p, qd_plan_path(p, field), field, kind);
    QD_AUTOFREE char *left_out = qd_left_out_sentence(json_object_get(record, "left_out"));
    if (left_out && p->options.type == QD_QUANTIZE)
        json_array_append_new(p->warnings, json_string(left_out));
    return record;
}

/* The bd3lm checkpoints were published with the very configs of those that have no blocks. */
static bool check_twin(qd_planner *p, const char *name) {
    const qd_family *family = p->arch.family;
    if (!family->in_blocks || p->options.family)
        return true;
    QD_AUTOFREE char *doubt = qd_format(
        "config.json does not tell %s models from %s ones, which decode in blocks. Say which it is "
        "with the job option `family`.",
        family->name, family->in_blocks->name);
    json_array_append_new(p->warnings, json_string(doubt));
    return !strcasestr(name, "bd3lm") || qd_fail(p->err, QD_INVALID, "%s", doubt);
}

static bool find_model(qd_planner *p, const char *const *field) {
    const char *role = qd_plan_path(p, field);
    json_auto_t *record = find_folder(p, field, role);
    if (!record)
        return false;
    const char *name = input_text(p, role, "name"), *family = p->options.family;
    bool adapted = p->options.adapter;
    bool artifact = qd_json_is(record, "kind", "artifact");
    if (json_object_get(record, "adapter") && !json_object_get(record, "layers"))
        return qd_fail(p->err, QD_INVALID,
                       "%s is a LoRA adapter. Give it as \"adapter\", and name its base model as "
                       "\"%s\".",
                       name, role);
    if (artifact && (adapted || family))
        return qd_fail(p->err, QD_INVALID,
                       "%s is an artifact, so it takes no adapter or family. Give them to the job "
                       "that makes it.",
                       name);
    json_auto_t *adapter = adapted ? find_folder(p, &p->options.adapter, "checkpoint") : NULL;
    if (adapted && !adapter)
        return false;
    json_auto_t *stored = p->catalog->read(p->catalog->context, input_text(p, role, "kind"), name,
                                           "config.json", p->err);
    json_auto_t *config =
        stored && !artifact ? qd_config_resolve(stored, family, NULL, p->err) : json_incref(stored);
    qd_arch_free(&p->arch);
    return config && qd_arch_parse(&p->arch, config, p->err) && (artifact || check_twin(p, name));
}

/* Marks a corpus as one whose held-out rows are kept apart from the rest. `rule` is what chooses
 * them; NULL means a row's whole content. */
static void hold_out(qd_planner *p, const char *role, const char *rule) {
    json_object_update_new(json_object_get(p->inputs, role),
                           json_pack("{s:b, s:s*}", "held_out", true, "held_out_by", rule));
}

/* `corpus` is the input that was calibrated on. */
static bool check_tasks_unseen(qd_planner *p, const json_t *corpus) {
    for (size_t i = 0; corpus && i < json_array_size(p->options.evaluation.tasks); i++) {
        QD_AUTOFREE char *role = qd_format(QD_TASK_ROLE, i);
        if (qd_same_input(corpus, json_object_get(p->inputs, role)))
            return qd_fail(
                p->err, QD_INVALID,
                "The task %s is the corpus to calibrate on, so its figures would flatter "
                "the artifact. Name it as evaluation.corpus, and rows are held out.",
                input_text(p, role, "name"));
    }
    return true;
}

static bool plan_own_evaluation(qd_planner *p) {
    bool own = p->options.evaluation.corpus;
    qd_plan_default(p, &p->options.evaluation.enabled, json_true());
    if (!p->options.evaluation.enabled)
        return true;
    if (!qd_plan_evaluation(p, own ? &p->options.evaluation.corpus : &p->options.corpus))
        return false;
    if (p->options.corpus && qd_same_input(json_object_get(p->inputs, "corpus"),
                                           json_object_get(p->inputs, "evaluation_corpus"))) {
        hold_out(p, "corpus", "prompt");
        hold_out(p, "evaluation_corpus", "prompt");
    }
    return check_tasks_unseen(p, json_object_get(p->inputs, "corpus"));
}

static bool plan_quantize(qd_planner *p) {
    if (!find_model(p, &p->options.checkpoint) || !qd_plan_method(p))
        return false;
    if (p->options.prior && p->options.weighting != QD_PRIOR_WEIGHTING)
        return qd_fail(p->err, QD_INVALID,
                       "prior is named, but this method does not use one. Set weighting to prior.");
    /* Sections that the recipe turns out not to use are not shown. */
    qd_plan_set(p, &p->options.calibration.enabled, NULL);
    qd_plan_set(p, &p->options.probe.enabled, NULL);
    QD_AUTOFREE qd_assignment *assignment = qd_assignment_of(&p->options, &p->arch, QD_F32);
    qd_recipe recipe = qd_recipe_of(&p->options, assignment);
    if (qd_recipe_needs_text(&recipe))
        return qd_plan_calibration(p) && plan_own_evaluation(p);
    qd_plan_drop(p, &p->options.mix_in, "on plain rounding");
    /* Plain rounding is measured on the same rows as a method that calibrates. */
    bool named = p->options.corpus;
    json_auto_t *corpus = named ? qd_plan_input(p, "corpus", &p->options.corpus, "corpus") : NULL;
    return (corpus || !named) && plan_own_evaluation(p);
}

static bool check_made_from(qd_planner *p, const json_t *made_from, const char *const *field) {
    const char *role = qd_plan_path(p, field);
    const json_t *before = json_object_get(made_from, role);
    if (qd_same_input(before, json_object_get(p->inputs, role)))
        return true;
    if (!before)
        return qd_fail(p->err, QD_INVALID, "The artifact was made with no %s. Leave it out.", role);
    return qd_fail(p->err, QD_INVALID,
                   "The %s %s is not the one that the artifact was made from. Upload that one, and "
                   "name it as \"%s\".",
                   role, *field, role);
}

/* The very model that an artifact was made from. */
static bool find_teacher(qd_planner *p, const json_t *artifact) {
    const void *const inherited[] = {&p->options.checkpoint, &p->options.adapter,
                                     &p->options.family, &p->options.router_sharpness};
    const json_t *made_from = json_object_get(artifact, "inputs");
    const json_t *request = json_object_get(artifact, "request");
    for (size_t i = 0; i < QD_COUNT(inherited); i++)
        qd_plan_default(p, inherited[i],
                        json_incref(json_object_get(request, qd_plan_path(p, inherited[i]))));
    if (!find_model(p, &p->options.checkpoint) ||
        !check_made_from(p, made_from, &p->options.checkpoint) ||
        !check_made_from(p, made_from, &p->options.adapter))
        return false;
    return qd_json_is(artifact, "family", p->arch.family->name) ||
           qd_fail(p->err, QD_INVALID,
                   "The artifact was made as a %s model, and its teacher would run as %s. Set "
                   "family to the first, or make the artifact again.",
                   qd_json_string(artifact, "family"), p->arch.family->name);
}

/* No row of this corpus was held out. */
static bool check_flattered(qd_planner *p) {
    if (qd_has_gate_on_corpus(&p->options))
        return qd_fail(
            p->err, QD_INVALID,
            "The artifact was calibrated on all of this corpus, so no gate can be judged "
            "on it. Name other text as evaluation.corpus.");
    json_array_append_new(p->warnings, json_string("The artifact was calibrated on this corpus, so "
                                                   "the figures will flatter it."));
    return true;
}

/* The rows that the artifact held out are the default. Where their corpus is gone, built-in text
 * will do, but not for a gate that was meant for them. */
static void default_to_held_out(qd_planner *p, const json_t *corpus) {
    const char *name = qd_json_string(corpus, "name");
    qd_error absence = {0};
    json_auto_t *record = p->catalog->find(p->catalog->context, "corpus", name, &absence);
    if (absence.code != QD_NOT_FOUND || qd_has_gate_on_corpus(&p->options))
        qd_plan_set(p, &p->options.evaluation.corpus, json_string(name));
    else
        json_array_append_new(p->warnings,
                              json_sprintf("The corpus %s, whose rows the artifact held out, is "
                                           "gone, so it is measured on built-in text alone.",
                                           name));
}

static bool plan_evaluate(qd_planner *p) {
    json_auto_t *artifact = qd_plan_input(p, "artifact", &p->options.artifact, "artifact");
    if (!artifact || !find_teacher(p, artifact))
        return false;
    json_t *corpus = json_object_get(json_object_get(artifact, "inputs"), "corpus");
    qd_plan_set(p, &p->options.evaluation.enabled, json_true());
    if (qd_json_flag(corpus, "held_out") && !p->options.evaluation.corpus)
        default_to_held_out(p, corpus);
    if (!qd_plan_evaluation(p, &p->options.evaluation.corpus) || !check_tasks_unseen(p, corpus))
        return false;
    if (!p->options.evaluation.corpus)
        return true;
    if (!qd_same_input(corpus, json_object_get(p->inputs, "evaluation_corpus")))
        return qd_plan_given(p, &p->options.evaluation.corpus) ||
               qd_fail(p->err, QD_INVALID,
                       "The corpus %s is no longer the one whose rows the artifact held out. Name "
                       "the text to measure on as evaluation.corpus.",
                       qd_json_string(corpus, "name"));
    if (qd_json_flag(corpus, "held_out"))
        hold_out(p, "evaluation_corpus", qd_json_string(corpus, "held_out_by"));
    else if (json_object_get(json_object_get(artifact, "request"), "calibration"))
        return check_flattered(p);
    return true;
}

static bool plan_generate(qd_planner *p) {
    if (!p->options.prompts == !p->options.messages)
        return qd_fail(p->err, QD_INVALID,
                       "A generate job needs \"prompts\", a list of strings, or \"messages\", one "
                       "conversation, but not both.");
    return find_model(p, &p->options.model) && qd_plan_decoding(p, &p->options.generation);
}

static bool plan_probe(qd_planner *p) {
    return find_model(p, &p->options.checkpoint) && qd_plan_probing(p);
}

/* What can be told before a request's sources are fetched. */
static bool check_deferred(qd_planner *p) {
    qd_plan_default(p, &p->options.evaluation.enabled, json_true());
    return (p->options.type != QD_QUANTIZE || qd_plan_scheme(p)) && qd_plan_check_names(p) &&
           (p->options.evaluation.enabled || qd_plan_gates(p));
}

static bool plan_type(qd_planner *p) {
    switch (p->options.type) {
    case QD_QUANTIZE:
        return plan_quantize(p);
    case QD_PROBE:
        return plan_probe(p);
    case QD_EVALUATE:
        return plan_evaluate(p);
    case QD_GENERATE:
        return plan_generate(p);
    case QD_IMPORT:
        return qd_plan_import(p);
    case QD_PUBLISH:
        return qd_plan_publish(p);
    }
    abort();
}

static json_t *make_plan(qd_planner *p) {
    qd_job_type type = p->options.type;
    bool imports = qd_plan_names_sources(p->urls), deferred = imports && type != QD_IMPORT;
    json_auto_t *submitted = qd_job_options_request(&p->given);
    if (!qd_plan_check_tasks(p))
        return NULL;
    if (deferred ? !check_deferred(p) : !(plan_type(p) && qd_plan_gates(p)))
        return NULL;
    const char *lane = imports ? "import" : type == QD_PUBLISH ? "publish" : "device";
    json_t *plan = json_pack("{s:O, s:o, s:O, s:O, s:O, s:s}", "submitted", submitted, "request",
                             qd_job_options_request(deferred ? &p->given : &p->options), "inputs",
                             p->inputs, "warnings", p->warnings, "urls", p->urls, "lane", lane);
    if (!deferred && type == QD_QUANTIZE)
        json_object_set_new(plan, "fingerprint",
                            json_string(qd_fingerprint(&p->options, p->inputs).hex));
    return plan;
}

json_t *qd_job_plan(const json_t *request, const qd_catalog *catalog, qd_error *err) {
    QD_JOB_OPTIONS given = {0};
    if (!qd_job_options_read(&given, request, err))
        return NULL;
    if (given.publish_missed_gates && !given.destination) {
        qd_error_set(err, QD_INVALID, "publish_missed_gates needs a \"destination\".");
        return NULL;
    }
    json_auto_t *inputs = json_object();
    json_auto_t *warnings = json_array();
    qd_planner p = {.catalog = catalog,
                    .given = qd_job_options_copy(&given),
                    .options = qd_job_options_copy(&given),
                    .inputs = inputs,
                    .warnings = warnings,
                    .err = err};
    qd_job_options_add_defaults(&p.options);
    json_auto_t *urls = p.urls = qd_plan_urls(&p);
    json_t *plan = make_plan(&p);
    qd_arch_free(&p.arch);
    qd_job_options_free(&p.given);
    qd_job_options_free(&p.options);
    return plan;
}
