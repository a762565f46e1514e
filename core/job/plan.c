/* Planning: finds a request's inputs, and fits its defaults to them. */
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/export/model_files.h"
#include "core/job/gates.h"
#include "core/job/identity.h"
#include "core/job/options.h"
#include "core/job/planner.h"
#include "core/job/settings.h"
#include "core/model/identity.h"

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

json_t *qd_plan_find(qd_planner *p, const char *path, const char *kind) {
    const char *name = qd_json_string(p->options, path);
    if (!name) {
        qd_error_set(p->err, QD_INVALID, "This %s job needs \"%s\": the name of a %s.",
                     qd_json_string(p->options, "type"), path, kind);
        return NULL;
    }
    json_t *record = p->catalog->find(p->catalog->context, kind, name, p->err);
    if (!record && p->err->code == QD_NOT_FOUND)
        p->err->code = QD_INVALID;
    return record;
}

json_t *qd_plan_input(qd_planner *p, const char *role, const char *path, const char *kind) {
    json_t *record = qd_plan_find(p, path, kind);
    if (!record)
        return NULL;
    const char *found = qd_json_string(record, "kind");
    json_t *input = json_pack("{s:s, s:s}", "kind", found ? found : kind, "name",
                              qd_json_string(p->options, path));
    json_object_update_new(input, qd_identity_of(record));
    json_object_set_new(p->inputs, role, input);
    return record;
}

static const char *input_text(const qd_planner *p, const char *role, const char *key) {
    return qd_json_string(json_object_get(p->inputs, role), key);
}

/* A checkpoint or an adapter. An artifact will lack the files that its upload left out. */
static json_t *find_folder(qd_planner *p, const char *role, const char *kind) {
    json_t *record = qd_plan_input(p, role, role, kind);
    QD_AUTOFREE char *left_out = qd_left_out_sentence(json_object_get(record, "left_out"));
    if (left_out && qd_json_is(p->options, "type", "quantize"))
        json_array_append_new(p->warnings, json_string(left_out));
    return record;
}

static bool find_model(qd_planner *p, const char *role) {
    json_auto_t *record = find_folder(p, role, role);
    if (!record)
        return false;
    const char *name = input_text(p, role, "name"), *family = qd_json_string(p->options, "family");
    bool adapted = json_object_get(p->options, "adapter");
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
    json_auto_t *adapter = adapted ? find_folder(p, "adapter", "checkpoint") : NULL;
    if (adapted && !adapter)
        return false;
    json_auto_t *stored = p->catalog->read(p->catalog->context, input_text(p, role, "kind"), name,
                                           "config.json", p->err);
    json_auto_t *config =
        stored && !artifact ? qd_config_resolve(stored, family, NULL, p->err) : json_incref(stored);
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

/* Marks a corpus as one whose held-out rows are kept apart from the rest. `rule` is what chooses
 * them; NULL means a row's whole content. */
static void hold_out(qd_planner *p, const char *role, const char *rule) {
    json_object_update_new(json_object_get(p->inputs, role),
                           json_pack("{s:b, s:s*}", "held_out", true, "held_out_by", rule));
}

static bool plan_own_evaluation(qd_planner *p) {
    bool own = json_object_get(p->options, "evaluation.corpus");
    qd_plan_default(p, "evaluation", json_boolean(json_object_get(p->options, "corpus")));
    if (!qd_json_flag(p->options, "evaluation"))
        return true;
    if (!plan_evaluation(p, own ? "evaluation.corpus" : "corpus"))
        return false;
    if (qd_same_input(json_object_get(p->inputs, "corpus"),
                      json_object_get(p->inputs, "evaluation_corpus"))) {
        hold_out(p, "corpus", "prompt");
        hold_out(p, "evaluation_corpus", "prompt");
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

static bool check_made_from(qd_planner *p, const json_t *made_from, const char *role) {
    const json_t *before = json_object_get(made_from, role);
    if (qd_same_input(before, json_object_get(p->inputs, role)))
        return true;
    if (!before)
        return qd_fail(p->err, QD_INVALID, "The artifact was made with no %s. Leave it out.", role);
    return qd_fail(p->err, QD_INVALID,
                   "The %s %s is not the one that the artifact was made from. Upload that one, and "
                   "name it as \"%s\".",
                   role, qd_json_string(p->options, role), role);
}

/* The very model that an artifact was made from. */
static bool find_teacher(qd_planner *p, const json_t *artifact) {
    static const char *const inherited[] = {"checkpoint", "adapter", "family", "router_sharpness"};
    const json_t *made_from = json_object_get(artifact, "inputs");
    const json_t *request = json_object_get(artifact, "request");
    for (size_t i = 0; i < QD_COUNT(inherited); i++)
        qd_plan_default(p, inherited[i], json_incref(json_object_get(request, inherited[i])));
    if (!find_model(p, "checkpoint") || !check_made_from(p, made_from, "checkpoint") ||
        !check_made_from(p, made_from, "adapter"))
        return false;
    return qd_json_is(artifact, "family", p->arch.family->name) ||
           qd_fail(p->err, QD_INVALID,
                   "The artifact was made as a %s model, and its teacher would run as %s. Set "
                   "family to the first, or make the artifact again.",
                   qd_json_string(artifact, "family"), p->arch.family->name);
}

/* No row of this corpus was held out. */
static bool check_flattered(qd_planner *p) {
    if (qd_has_gates(p->options))
        return qd_fail(
            p->err, QD_INVALID,
            "The artifact was calibrated on all of this corpus, so no gate can be judged "
            "on it. Name other text as evaluation.corpus.");
    json_array_append_new(p->warnings, json_string("The artifact was calibrated on this corpus, so "
                                                   "the figures will flatter it."));
    return true;
}

static bool plan_evaluate(qd_planner *p) {
    json_auto_t *artifact = qd_plan_input(p, "artifact", "artifact", "artifact");
    if (!artifact || !find_teacher(p, artifact))
        return false;
    json_t *corpus = json_object_get(json_object_get(artifact, "inputs"), "corpus");
    json_object_set_new(p->options, "evaluation", json_true());
    if (qd_json_flag(corpus, "held_out"))
        qd_plan_default(p, "evaluation.corpus", json_incref(json_object_get(corpus, "name")));
    if (!plan_evaluation(p, "evaluation.corpus"))
        return false;
    if (!qd_same_input(corpus, json_object_get(p->inputs, "evaluation_corpus")))
        return json_object_get(p->given, "evaluation.corpus") ||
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
    if (!json_object_get(p->options, "prompts") == !json_object_get(p->options, "messages"))
        return qd_fail(p->err, QD_INVALID,
                       "A generate job needs \"prompts\", a list of strings, or \"messages\", one "
                       "conversation, but not both.");
    return find_model(p, "model") && qd_plan_decoding(p, "");
}

static bool plan_probe(qd_planner *p) {
    return find_model(p, "checkpoint") && plan_probing(p);
}

/* What can be told before a request's sources are fetched. */
static bool check_deferred(qd_planner *p) {
    bool evaluated =
        !json_is_false(json_object_get(p->options, "evaluation")) &&
        (qd_json_is(p->options, "type", "evaluate") || json_object_get(p->options, "corpus") ||
         json_object_get(p->options, "evaluation.corpus"));
    json_object_set_new(p->options, "evaluation", json_boolean(evaluated));
    return qd_plan_check_names(p) && (evaluated || qd_plan_gates(p));
}

json_t *qd_job_plan(const json_t *request, const qd_catalog *catalog, qd_error *err) {
    static bool (*const planners[])(qd_planner *) = {
        plan_quantize, plan_probe, plan_evaluate, plan_generate, qd_plan_import, qd_plan_publish};
    json_auto_t *given = qd_options_read(request, err);
    if (!given)
        return NULL;
    if (qd_json_flag(given, "publish_missed_gates") && !json_object_get(given, "destination")) {
        qd_error_set(err, QD_INVALID, "publish_missed_gates needs a \"destination\".");
        return NULL;
    }
    json_auto_t *options = json_copy(given);
    json_auto_t *inputs = json_object();
    json_auto_t *warnings = json_array();
    qd_options_add_defaults(options);
    qd_planner p = {catalog, given, options, inputs, warnings, .err = err};
    json_auto_t *urls = p.urls = qd_plan_urls(&p);
    json_auto_t *submitted = qd_options_nest(given);
    bool imports = qd_plan_names_sources(urls),
         deferred = imports && !qd_json_is(options, "type", "import");
    if (deferred ? !check_deferred(&p)
                 : !(planners[qd_option_choice(options, "type")](&p) && qd_plan_gates(&p)))
        return NULL;
    const char *lane = imports                                  ? "import"
                       : qd_json_is(options, "type", "publish") ? "publish"
                                                                : "device";
    json_t *plan = json_pack("{s:O, s:o, s:O, s:O, s:O, s:s}", "submitted", submitted, "request",
                             qd_options_nest(deferred ? given : options), "inputs", inputs,
                             "warnings", warnings, "urls", urls, "lane", lane);
    if (!deferred && qd_json_is(options, "type", "quantize"))
        json_object_set_new(plan, "fingerprint", json_string(qd_fingerprint(options, inputs).hex));
    return plan;
}
