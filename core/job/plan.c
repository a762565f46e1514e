/* Planning: finds a request's inputs, and fits its defaults to them. */
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/job/gates.h"
#include "core/job/options.h"
#include "core/job/planner.h"
#include "core/job/settings.h"

enum {
    MOST_TOKENS = 1 << 26, /* of all samples together */
    MOST_KEPT = 1 << 29,   /* values in a trace */
};

void qd_plan_default(qd_planner *p, const char *path, json_t *value) {
    if (json_object_get(p->options, path))
        json_decref(value);
    else
        json_object_set_new(p->options, path, value);
}

void qd_plan_shrink(qd_planner *p, const char *section, const char *key, int64_t most,
                    const char *why) {
    QD_AUTOFREE char *path = qd_format("%s%s", section, key);
    json_int_t value = qd_json_integer(p->options, path);
    if (value <= most || json_object_get(p->given, path))
        return;
    json_object_set_new(p->options, path, json_integer(most));
    json_array_append_new(p->warnings, json_sprintf("%s was lowered from %lld to %ld to fit %s.",
                                                    path, value, most, why));
}

void qd_plan_drop(qd_planner *p, const char *section, const char *key, const char *where) {
    QD_AUTOFREE char *path = qd_format("%s%s", section, key);
    json_object_del(p->options, path);
    if (json_object_get(p->given, path))
        json_array_append_new(p->warnings, json_sprintf("%s has no effect %s.", path, where));
}

json_t *qd_plan_input(qd_planner *p, const char *role, const char *path, const char *kind) {
    const char *name = qd_json_string(p->options, path);
    if (!name) {
        qd_error_set(p->err, QD_INVALID, "This %s job needs \"%s\": the name of a %s.",
                     qd_json_string(p->options, "type"), path, kind);
        return NULL;
    }
    json_t *record = p->catalog->find(p->catalog->context, kind, name, p->err);
    if (!record) {
        p->err->code = p->err->code == QD_NOT_FOUND ? QD_INVALID : p->err->code;
        return NULL;
    }
    const char *found = qd_json_string(record, "kind");
    json_object_set_new(p->inputs, role,
                        json_pack("{s:s, s:s, s:s*, s:s*, s:s*}", "kind", found ? found : kind,
                                  "name", name, "sha256", qd_json_string(record, "sha256"),
                                  "format", qd_json_string(record, "format"), "field",
                                  qd_json_string(record, "field")));
    return record;
}

static const char *input_text(const qd_planner *p, const char *role, const char *key) {
    return qd_json_string(json_object_get(p->inputs, role), key);
}

static bool find_model(qd_planner *p, const char *role) {
    json_auto_t *record = qd_plan_input(p, role, role, role);
    if (!record)
        return false;
    json_auto_t *config = p->catalog->read(p->catalog->context, input_text(p, role, "kind"),
                                           input_text(p, role, "name"), "config.json", p->err);
    return config && qd_arch_parse(&p->arch, config, p->err);
}

static bool plan_samples(qd_planner *p, const char *section) {
    qd_plan_shrink(p, section, "length", p->arch.context, "the model's context");
    int64_t length = qd_setting(p->options, section, "length");
    if (length > p->arch.context)
        return qd_fail(p->err, QD_INVALID,
                       "%slength is %ld, but the model's context is %d tokens. Lower it.", section,
                       length, p->arch.context);
    return length * qd_setting(p->options, section, "samples") <= MOST_TOKENS ||
           qd_fail(p->err, QD_INVALID, "%ssamples times %slength is over the limit of %d tokens.",
                   section, section, MOST_TOKENS);
}

/* A section's prompts are one per row of its corpus. */
static bool plan_prompts(qd_planner *p, const char *section, const char *role, const char *path) {
    json_auto_t *corpus = qd_plan_input(p, role, path, "corpus");
    if (!corpus || !qd_plan_decoding(p, section))
        return false;
    if (p->arch.causal)
        return true;
    qd_plan_shrink(p, section, "samples", qd_json_integer(corpus, "rows"), "the corpus");
    return true;
}

static bool plan_evaluation(qd_planner *p, const char *corpus_path) {
    static const char section[] = "evaluation.";
    if (!plan_prompts(p, section, "evaluation_corpus", corpus_path))
        return false;
    int64_t window = qd_setting(p->options, section, "window");
    qd_plan_default(p, "evaluation.length",
                    json_integer(p->arch.causal ? 2048 : QD_MAX(window, 2)));
    if (p->arch.causal) {
        qd_plan_drop(p, section, "draws", "on a causal model");
        qd_plan_drop(p, section, "trajectories", "on a causal model");
    } else if (qd_setting(p->options, section, "samples") * window * p->arch.width > MOST_KEPT) {
        return qd_fail(
            p->err, QD_INVALID,
            "The teacher's state at each commit is kept, so at this window evaluation.samples "
            "can be at most %ld. Lower one of them.",
            MOST_KEPT / (window * p->arch.width));
    }
    return plan_samples(p, section);
}

static bool find_prior(qd_planner *p) {
    json_auto_t *job = qd_plan_input(p, "prior", "prior", "job");
    if (!job)
        return false;
    const char *id = qd_json_string(p->options, "prior");
    json_auto_t *diagnostics =
        p->catalog->read(p->catalog->context, "job", id, "diagnostics.json", p->err);
    size_t window =
        json_array_size(json_object_get(json_object_get(diagnostics, "prior"), "weights"));
    if (!window)
        return qd_fail(p->err, QD_INVALID,
                       "The job %s has no prior. Name a finished probe or fair-calib job.", id);
    if (!json_object_get(p->given, "probe.window"))
        json_object_set_new(p->given, "probe.window", json_integer((json_int_t)window));
    json_object_set(p->options, "probe.window", json_object_get(p->given, "probe.window"));
    return (size_t)qd_setting(p->options, "probe.", "window") == window ||
           qd_fail(p->err, QD_INVALID,
                   "The prior of %s has a window of %zu. Leave probe.window out.", id, window);
}

static bool plan_probing(qd_planner *p) {
    if (p->arch.causal)
        return qd_fail(
            p->err, QD_INVALID,
            "Priors and decoding states are for diffusion models, and %s models are causal. Choose "
            "gptq or flatquant.",
            p->arch.family->name);
    json_object_set_new(p->options, "probe", json_true());
    return (!json_object_get(p->options, "prior") || find_prior(p)) &&
           plan_prompts(p, "probe.", "corpus", "corpus");
}

static bool plan_calibration(qd_planner *p) {
    json_object_set_new(p->options, "calibration", json_true());
    json_auto_t *corpus = qd_plan_input(p, "corpus", "corpus", "corpus");
    if (!corpus)
        return false;
    static const char *const training[] = {
        "epochs",       "batch",     "learning_rate", "clip_learning_rate", "final_learning_rate",
        "weight_decay", "smoothing", "clip_start"};
    for (size_t i = 0; !qd_json_is(p->options, "transform", "learned") && i < QD_COUNT(training);
         i++)
        qd_plan_drop(p, "calibration.", training[i], "without learned transforms");
    static const char *const prior[] = {"schedule", "schedule_floor", "reliability", "terms",
                                        "balance"};
    for (size_t i = 0; !qd_json_is(p->options, "weighting", "prior") && i < QD_COUNT(prior); i++)
        qd_plan_drop(p, "probe.", prior[i], "without the weighting prior");
    if (qd_json_is(p->options, "states", "decoding")) {
        qd_plan_drop(p, "calibration.", "length", "on decoding states");
        return plan_probing(p);
    }
    if (!plan_samples(p, "calibration."))
        return false;
    if (qd_json_is(p->options, "weighting", "uniform"))
        return true;
    int64_t length = qd_setting(p->options, "calibration.", "length");
    qd_plan_shrink(p, "probe.", "window", QD_MIN(length, p->arch.context / 4),
                   length < p->arch.context / 4 ? "calibration.length" : "the model's context");
    if (!plan_probing(p))
        return false;
    return qd_setting(p->options, "probe.", "window") <= length ||
           qd_fail(p->err, QD_INVALID,
                   "probe.window is longer than calibration.length, so the prior does not fit on a "
                   "sample. Change one.");
}

static bool same_content(const json_t *first, const json_t *second) {
    return json_equal(json_object_get(first, "sha256"), json_object_get(second, "sha256"));
}

/* Marks a corpus as one whose held-out rows are kept apart from the rest. */
static void hold_out(qd_planner *p, const char *role) {
    json_object_set_new(json_object_get(p->inputs, role), "held_out", json_true());
}

static bool plan_own_evaluation(qd_planner *p) {
    bool own = json_object_get(p->options, "evaluation.corpus");
    qd_plan_default(p, "evaluation", json_boolean(json_object_get(p->options, "corpus")));
    if (!qd_json_flag(p->options, "evaluation"))
        return true;
    if (!plan_evaluation(p, own ? "evaluation.corpus" : "corpus"))
        return false;
    if (same_content(json_object_get(p->inputs, "corpus"),
                     json_object_get(p->inputs, "evaluation_corpus"))) {
        hold_out(p, "corpus");
        hold_out(p, "evaluation_corpus");
    }
    return true;
}

static bool plan_quantize(qd_planner *p) {
    if (!find_model(p, "checkpoint") || !qd_plan_method(p))
        return false;
    if (json_object_get(p->options, "prior") && !qd_json_is(p->options, "weighting", "prior"))
        return qd_fail(p->err, QD_INVALID,
                       "prior is named, but this method does not use one. Set weighting to prior.");
    /* Sections that the recipe turns out not to use are not shown. */
    json_object_del(p->options, "calibration");
    json_object_del(p->options, "probe");
    qd_recipe recipe = qd_recipe_of(p->options, QD_F32);
    if (qd_recipe_needs_text(&recipe))
        return plan_calibration(p) && plan_own_evaluation(p);
    /* Plain rounding is measured on the same rows as a method that calibrates. */
    bool named = json_object_get(p->options, "corpus");
    json_auto_t *corpus = named ? qd_plan_input(p, "corpus", "corpus", "corpus") : NULL;
    return (corpus || !named) && plan_own_evaluation(p);
}

static bool plan_evaluate(qd_planner *p) {
    json_auto_t *artifact = qd_plan_input(p, "artifact", "artifact", "artifact");
    if (!artifact)
        return false;
    json_t *made_from = json_object_get(artifact, "inputs");
    json_t *source = json_object_get(made_from, "checkpoint");
    json_t *corpus = json_object_get(made_from, "corpus");
    qd_plan_default(p, "checkpoint", json_incref(json_object_get(source, "name")));
    if (!find_model(p, "checkpoint"))
        return false;
    if (!same_content(source, json_object_get(p->inputs, "checkpoint")))
        return qd_fail(p->err, QD_INVALID,
                       "The checkpoint %s is not the one that the artifact was made from. Upload "
                       "that one, and name it as \"checkpoint\".",
                       qd_json_string(p->options, "checkpoint"));
    json_object_set_new(p->options, "evaluation", json_true());
    json_t *sharpness = json_object_get(json_object_get(artifact, "request"), "router_sharpness");
    qd_plan_default(p, "router_sharpness", json_incref(sharpness));
    if (qd_json_flag(corpus, "held_out"))
        qd_plan_default(p, "evaluation.corpus", json_incref(json_object_get(corpus, "name")));
    if (!plan_evaluation(p, "evaluation.corpus"))
        return false;
    if (!same_content(corpus, json_object_get(p->inputs, "evaluation_corpus")))
        return true;
    if (qd_json_flag(corpus, "held_out"))
        hold_out(p, "evaluation_corpus");
    else if (json_object_get(json_object_get(artifact, "request"), "calibration"))
        json_array_append_new(p->warnings,
                              json_string("The artifact was calibrated on this corpus, "
                                          "so the figures will flatter it."));
    return true;
}

static bool plan_generate(qd_planner *p) {
    if (!json_object_get(p->options, "prompts") == !json_object_get(p->options, "messages"))
        return qd_fail(p->err, QD_INVALID,
                       "A generate job needs \"prompts\", a list of strings, or \"messages\", one "
                       "conversation, but not both.");
    return find_model(p, "model") && qd_plan_decoding(p, "");
}

static bool plan_probe(qd_planner *p) {
    return find_model(p, "checkpoint") && plan_probing(p);
}

json_t *qd_job_plan(const json_t *request, const qd_catalog *catalog, qd_error *err) {
    static bool (*const planners[])(qd_planner *) = {
        plan_quantize, plan_probe, plan_evaluate, plan_generate, qd_plan_import, qd_plan_publish};
    json_auto_t *given = qd_options_read(request, err);
    if (!given)
        return NULL;
    json_auto_t *options = json_copy(given);
    json_auto_t *inputs = json_object();
    json_auto_t *warnings = json_array();
    qd_options_add_defaults(options);
    qd_planner p = {catalog, given, options, inputs, warnings, .err = err};
    json_auto_t *urls = qd_plan_urls(&p);
    json_auto_t *submitted = qd_options_nest(given);
    bool imports = qd_plan_names_sources(urls),
         deferred = imports && !qd_json_is(options, "type", "import");
    if (!deferred && !(planners[qd_option_choice(options, "type")](&p) && qd_plan_gates(&p)))
        return NULL;
    const char *lane = imports                                  ? "import"
                       : qd_json_is(options, "type", "publish") ? "publish"
                                                                : "device";
    return json_pack("{s:O, s:o, s:O, s:O, s:O, s:s}", "submitted", submitted, "request",
                     qd_options_nest(deferred ? given : options), "inputs", inputs, "warnings",
                     warnings, "urls", urls, "lane", lane);
}
