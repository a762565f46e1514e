#include "core/plan/option_table.h"

#include <assert.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/memory.h"
#include "core/export/format.h"
#include "core/export/gguf.h"
#include "core/plan/methods.h"

enum {
    Q = QD_QUANTIZE,
    P = QD_PROBE,
    E = QD_EVALUATE,
    G = QD_GENERATE,
    M = QD_IMPORT,
    U = QD_PUBLISH,
    ALL = Q | P | E | G | M | U,
    MOST_SAMPLES = 16384,
    LONGEST = 32768,
    WIDEST = 4096,
};

static const qd_option_choice job_types[] = {{"quantize", QD_QUANTIZE},
                                             {"probe", QD_PROBE},
                                             {"evaluate", QD_EVALUATE},
                                             {"generate", QD_GENERATE},
                                             {"import", QD_IMPORT},
                                             {"publish", QD_PUBLISH},
                                             {0}};
static const qd_option_choice import_kinds[] = {
    {"checkpoint", QD_IMPORT_CHECKPOINT}, {"corpus", QD_IMPORT_CORPUS}, {0}};
static const qd_option_choice efforts[] = {
    {"quick", QD_QUICK}, {"balanced", QD_BALANCED}, {"best", QD_BEST}, {0}};
static const qd_option_choice targets[] = {
    {"all", QD_ALL_LINEARS}, {"experts", QD_EXPERTS_ONLY}, {0}};
static const qd_option_choice states[] = {
    {"text", QD_TEXT_STATES}, {"decoding", QD_DECODING_STATES}, {0}};
static const qd_option_choice weightings[] = {{"uniform", QD_UNIFORM_WEIGHTING},
                                              {"prior", QD_PRIOR_WEIGHTING},
                                              {"window", QD_WINDOW_WEIGHTING},
                                              {"frontier", QD_FRONTIER_WEIGHTING},
                                              {0}};
static const qd_option_choice transforms[] = {
    {"none", QD_NO_TRANSFORM}, {"learned", QD_LEARNED}, {"hadamard", QD_HADAMARD}, {0}};
static const qd_option_choice scalings[] = {
    {"none", QD_NO_SCALING}, {"smoothquant", QD_SMOOTHQUANT_SCALING}, {"awq", QD_AWQ_SCALING}, {0}};
static const qd_option_choice block_inputs[] = {
    {"teacher", QD_TEACHER_INPUT}, {"quantized", QD_QUANTIZED_INPUT}, {0}};
static const qd_option_choice roundings[] = {
    {"nearest", QD_NEAREST_ROUNDING}, {"gptq", QD_GPTQ_ROUNDING}, {0}};
static const qd_option_choice corrections[] = {{"none", QD_UNCORRECTED},
                                               {"half", QD_HALF_CORRECTED},
                                               {"full", QD_CORRECTED},
                                               {"auto", QD_BEST_CORRECTED},
                                               {0}};
static const qd_option_choice aggregations[] = {
    {"routing", QD_BY_ROUTING}, {"equal", QD_EQUALLY}, {"primary", QD_PRIMARY_ONLY}, {0}};
static const qd_option_choice schedules[] = {
    {"early", QD_EARLY}, {"late", QD_LATE}, {"uniform", QD_EVEN}, {0}};
static const qd_option_choice reliabilities[] = {
    {"probability", QD_BY_PROBABILITY}, {"entropy", QD_BY_ENTROPY}, {"margin", QD_BY_MARGIN}, {0}};
static const qd_option_choice prior_terms[] = {{"both", QD_BOTH_TERMS},
                                               {"frontier", QD_FRONTIER_TERM},
                                               {"reliability", QD_RELIABILITY_TERM},
                                               {0}};
static const qd_option_choice policies[] = {{"low_confidence", QD_LOW_CONFIDENCE},
                                            {"random", QD_RANDOM},
                                            {"origin", QD_ORIGIN},
                                            {"maskgit_plus", QD_MASKGIT_PLUS},
                                            {"topk_margin", QD_TOPK_MARGIN},
                                            {"entropy", QD_ENTROPY},
                                            {"threshold", QD_THRESHOLD},
                                            {"joint_threshold", QD_JOINT_THRESHOLD},
                                            {"entropy_bound", QD_ENTROPY_BOUND},
                                            {"greedy", QD_GREEDY},
                                            {0}};

static const char *family_name(size_t index) {
    return qd_families[index] ? qd_families[index]->name : NULL;
}

static const char *method_name(size_t index) {
    return index < qd_method_count ? qd_methods[index].name : NULL;
}

static const char *scheme_name(size_t index) {
    for (const char *const *name = qd_scheme_names; *name; name++)
        if (!index--)
            return *name;
    for (const qd_gguf_preset *preset = qd_gguf_presets; preset->name; preset++)
        if (!index--)
            return preset->name;
    return index ? NULL : QD_MIXED_SCHEME;
}

static const char *scheme_spelling(const char *name) {
    const qd_gguf_preset *preset = qd_gguf_preset_named(name);
    return preset ? preset->name : name;
}

static const char *format_name(size_t index) {
    return qd_artifact_formats[index] ? qd_artifact_formats[index]->name : NULL;
}

#define THRESHOLD_HELP                                                                             \
    "The probability above which a mask commits, under the policies that have one. By default "    \
    "the family's, or 0.5 under joint_threshold."

#define OPTION(name, member)                                                                       \
    .path = (name), .offset = offsetof(qd_job_options, member),                                    \
    .size = sizeof(__typeof__(((qd_job_options *)0)->member))

// clang-format off
const qd_option qd_option_table[] = {
    {OPTION("type", type), .types = ALL, .kind = QD_CHOICE, .fallback = "\"quantize\"",
     .choices = job_types,
     .help = "What the job does."},
    {OPTION("checkpoint", checkpoint), .types = Q | P | E, .kind = QD_NAME,
     .help = "The model to quantize or probe, by its name or as a source to import. For "
             "`evaluate`, the teacher: by default the artifact's source."},
    {OPTION("adapter", adapter), .types = Q | P | E | G, .kind = QD_NAME,
     .help = "A LoRA adapter to merge into the checkpoint first, by its name among the "
             "checkpoints or as a source to import. For `evaluate`, by default the artifact's."},
    {OPTION("family", family), .types = Q | P | E | G, .kind = QD_KEYWORD, .keyword = family_name,
     .help = "What the checkpoint is, where its config leaves that in doubt. For `evaluate`, by "
             "default the artifact's."},
    {OPTION("corpus", corpus), .types = Q | P, .kind = QD_NAME,
     .help = "The text to calibrate on, by its name or as a source to import. Without it, the "
             "job takes quantd's built-in text."},
    {OPTION("mix_in", mix_in), .types = Q, .kind = QD_NUMBER, .low = 0, .high = 1,
     .help = "The share of calibration tokens that is built-in text, beside the corpus. By "
             "default 0.5, and 0 for the papers' methods."},
    {OPTION("effort", effort), .types = Q | E, .kind = QD_CHOICE, .fallback = "\"balanced\"",
     .choices = efforts, .absent = QD_BALANCED,
     .help = "Trades time for quality, by setting the default sizes of calibration and "
             "evaluation."},
    {OPTION("artifact", artifact), .types = E | U, .kind = QD_NAME,
     .help = "The artifact to evaluate or publish."},
    {OPTION("model", model), .types = G, .kind = QD_NAME,
     .help = "The checkpoint or artifact to generate with."},
    {OPTION("name", name), .types = Q | M, .kind = QD_NAME, .metadata_only = true,
     .help = "The name of what is made or imported. By default one is made up."},
    {OPTION("seed", seed), .types = Q | P | E | G, .kind = QD_INTEGER, .fallback = "0", .low = 0,
     .high = 9007199254740991,
     .help = "Keys everything that is random."},
    {OPTION("exact", exact), .types = Q | P | E | G, .kind = QD_FLAG, .fallback = "false",
     .help = "On the CPU, whether products take fp32 inputs. Otherwise they may take 16-bit "
             "ones, which is twice as quick and still finer than a GPU's bf16."},
    {OPTION("devices", devices), .types = Q | P | E | G, .kind = QD_INTEGER, .low = 1, .high = 64,
     .metadata_only = true,
     .help = "The most devices that share the job; 1 if absent. More save time, and change no "
             "result."},
    {OPTION("memory_limit", memory_limit), .types = Q | P | E | G, .kind = QD_INTEGER, .low = 1,
     .high = 9007199254740991, .metadata_only = true,
     .help = "The most bytes that its tensors may take on the device. A lower limit costs time, "
             "and changes no result."},

    {OPTION("labels", labels), .types = ALL, .kind = QD_LABELS, .metadata_only = true,
     .help = "To find the job, and what it stores, in lists."},
    {OPTION("priority", priority), .types = ALL, .kind = QD_INTEGER, .fallback = "0", .low = -100,
     .high = 100, .metadata_only = true,
     .help = "Higher starts sooner. A running job is never set aside."},
    {OPTION("webhook", webhook), .types = ALL, .kind = QD_NAME, .metadata_only = true,
     .help = "A URL that is told when the job ends."},
    {OPTION("destination", destination), .types = Q | U, .kind = QD_NAME, .metadata_only = true,
     .help = "s3://BUCKET/PREFIX, where the artifact's files are copied once its gates are met."},
    {OPTION("publish_missed_gates", publish_missed_gates), .types = Q | U, .kind = QD_FLAG,
     .metadata_only = true,
     .help = "Whether an artifact goes to `destination` although it has missed a gate."},

    {OPTION("source", source), .types = M, .kind = QD_NAME,
     .help = "What to import: an hf://, https://, s3:// or file:// URL."},
    {OPTION("kind", kind), .types = M, .kind = QD_CHOICE, .fallback = "\"checkpoint\"",
     .choices = import_kinds,
     .help = "What the source is."},
    {OPTION("sha256", sha256), .types = M, .kind = QD_NAME,
     .help = "What the file, the archive or the folder must hash to."},
    {OPTION("corpus_format", corpus_format), .types = M, .kind = QD_NAME,
     .help = "A corpus's format. By default it is told from the content."},
    {OPTION("field", field), .types = M, .kind = QD_NAME,
     .help = "The column or member that holds a corpus's text."},

    {OPTION("method", method), .types = Q, .kind = QD_KEYWORD, .fallback = "\"auto\"",
     .keyword = method_name,
     .help = "A named choice of the recipe's options. `auto` is `frontier`, or a cheaper one "
             "for 8-bit weights."},
    {OPTION("scheme", scheme), .types = Q, .kind = QD_KEYWORD, .fallback = "\"w4a16\"",
     .keyword = scheme_name, .spelling = scheme_spelling,
     .help = "The bits of weights and of activations, a float grid, or one of llama.cpp's names "
             "in any letter case, which implies the format gguf. That format's default is "
             "Q4_K_M. `mixed` is what target_bytes gives."},
    {OPTION("target_bytes", target_bytes), .types = Q, .kind = QD_INTEGER, .low = 1,
     .high = 9007199254740991,
     .help = "The most bytes of the weights' files, in place of a scheme. Each tensor gets the "
             "grid that does most good within them."},
    {OPTION("overrides", overrides), .types = Q, .kind = QD_OBJECTS, .low = 0, .high = 1024,
     .help = "Schemes for the modules whose names match a glob, as in [{\"match\": "
             "\"*.down_proj\", \"scheme\": \"w8a16\"}]. The first match wins, and `none` "
             "leaves a module alone."},
    {OPTION("group_size", group_size), .types = Q, .kind = QD_INTEGER, .low = 0, .high = 131072,
     .help = "Columns that share a scale; 0 is a whole row. By default 0 when activations are "
             "quantized, else the largest of 128, 64 and 32 that divides every width."},
    {OPTION("symmetric", symmetric), .types = Q, .kind = QD_FLAG,
     .help = "Whether weights have no zero points. By default true, except for weight-only 2 and "
             "3 bits where the format's loaders take zero points."},
    {OPTION("targets", targets), .types = Q, .kind = QD_CHOICE, .fallback = "\"all\"",
     .choices = targets, .absent = QD_ALL_LINEARS,
     .help = "Every linear of every layer, or only routed and always-on experts. Never routers."},
    {OPTION("always_on_bits", always_on_bits), .types = Q, .kind = QD_INTEGER, .low = 2, .high = 8,
     .help = "The bits of always-on experts' weights. clha-mp makes it one more than the "
             "scheme's."},
    {OPTION("format", format), .types = Q, .kind = QD_KEYWORD, .keyword = format_name,
     .help = "By default the first that can hold the result."},
    {OPTION("model_name", model_name), .types = Q, .kind = QD_NAME,
     .help = "GGUF: the name that the file gives itself. By default it comes from the source's "
             "card, or else from its family and size."},
    {OPTION("split_bytes", split_bytes), .types = Q, .kind = QD_INTEGER, .low = 65536,
     .high = 9007199254740991,
     .help = "GGUF: a larger model is split into files of at most this size; 49 GB if absent."},
    {OPTION("tensor_parallel", tensor_parallel), .types = Q, .kind = QD_INTEGER, .low = 1,
     .high = 16,
     .help = "The number of GPUs that the artifact must divide among; it also limits the default "
             "group size."},

    {OPTION("states", states), .types = Q, .kind = QD_CHOICE, .choices = states,
     .absent = QD_TEXT_STATES,
     .help = "What is calibrated on: text, or the teacher's own decoding of the prompts that "
             "`probe` describes. By default the method's."},
    {OPTION("weighting", weighting), .types = Q, .kind = QD_CHOICE, .choices = weightings,
     .absent = QD_UNIFORM_WEIGHTING,
     .help = "Token weights: all equal, FAIR-Calib's position prior, 1 over its window, or "
             "nearness to a commit. By default the method's."},
    {OPTION("transform", transform), .types = Q, .kind = QD_CHOICE, .choices = transforms,
     .absent = QD_NO_TRANSFORM,
     .help = "What is applied to each input before rounding. By default the method's."},
    {OPTION("scaling", scaling), .types = Q, .kind = QD_CHOICE, .choices = scalings,
     .absent = QD_NO_SCALING,
     .help = "How large inputs are scaled down, and their weights up, before rounding. By "
             "default the method's."},
    {OPTION("centred", centred), .types = Q, .kind = QD_FLAG,
     .help = "With learned transforms: whether each input's mean is taken out before rounding. "
             "By default the method's."},
    {OPTION("block_input", block_input), .types = Q, .kind = QD_CHOICE, .choices = block_inputs,
     .absent = QD_TEACHER_INPUT,
     .help = "What a block is calibrated on: the teacher's states, or those of the quantized "
             "blocks before it. By default the method's."},
    {OPTION("rounding", rounding), .types = Q, .kind = QD_CHOICE, .choices = roundings,
     .absent = QD_NEAREST_ROUNDING,
     .help = "By default the method's."},
    {OPTION("clip_search", clip_search), .types = Q, .kind = QD_FLAG,
     .help = "Whether each group's range is shrunk to what gives the least error, in place of "
             "any learned clips. By default true with GPTQ."},
    {OPTION("damping", damping), .types = Q, .kind = QD_NUMBER, .low = 1e-9, .high = 1,
     .help = "GPTQ: the share of a Hessian's mean diagonal that is added to it. By default the "
             "method's."},
    {OPTION("shrinkage", shrinkage), .types = Q, .kind = QD_NUMBER, .low = 0, .high = 1000,
     .help = "GPTQ: adds this times the columns per token to the damping, which is then a share "
             "of the median diagonal. By default the method's."},
    {OPTION("sequential", sequential), .types = Q, .kind = QD_FLAG,
     .help = "GPTQ: whether a linear sees the rounding of those before it in its block. By "
             "default true with a correction."},
    {OPTION("correction", correction), .types = Q, .kind = QD_CHOICE, .choices = corrections,
     .absent = QD_UNCORRECTED,
     .help = "GPTQ: how far weights make up for the error in their input; auto chooses on "
             "held-back samples. By default the method's."},
    {OPTION("by_share", by_share), .types = Q, .kind = QD_FLAG,
     .help = "GPTQ: whether an expert's token counts by the square of its routing weight. By "
             "default the method's."},
    {OPTION("aggregation", aggregation), .types = Q, .kind = QD_CHOICE, .choices = aggregations,
     .absent = QD_BY_ROUTING,
     .help = "GPTQ: how the layers that share an expert weigh in its Hessian. By default "
             "routing."},
    {OPTION("router_sharpness", router_sharpness), .types = Q | E, .kind = QD_NUMBER, .low = 0.01,
     .high = 100,
     .help = "Multiplies routers' logits, in calibration and evaluation only."},
    {OPTION("prior", prior), .types = Q | P, .kind = QD_NAME,
     .help = "The id of a job that probed. `quantize` uses its prior in place of probing; "
             "`probe` reports Spearman's correlation with it."},

    {OPTION("calibration", calibration.enabled), .types = Q, .kind = QD_SECTION,
     .help = "The samples, and the training of transforms."},
    {OPTION("calibration.samples", calibration.text.samples), .types = Q, .kind = QD_INTEGER,
     .fallback = "128", .low = 1, .high = MOST_SAMPLES,
     .help = "Samples to calibrate on. By default they follow the method and `effort`."},
    {OPTION("calibration.length", calibration.text.length), .types = Q, .kind = QD_INTEGER,
     .low = 2, .high = LONGEST,
     .help = "Tokens per sample. By default they follow the method and `effort`."},
    {OPTION("calibration.generated", calibration.generated), .types = Q, .kind = QD_NUMBER,
     .low = 0, .high = 1,
     .help = "The least share of each built-in sample that the model writes itself, after a "
             "built-in opening. With 0 it writes nothing. By default it follows `effort`."},
    {OPTION("calibration.epochs", calibration.epochs), .types = Q, .kind = QD_INTEGER,
     .fallback = "15", .low = 0, .high = 10000,
     .help = "Passes over the samples for each block."},
    {OPTION("calibration.batch", calibration.batch), .types = Q, .kind = QD_INTEGER,
     .fallback = "4", .low = 1, .high = 1024,
     .help = "Samples per training step."},
    {OPTION("calibration.learning_rate", calibration.learning_rate), .types = Q, .kind = QD_NUMBER,
     .fallback = "0.005", .low = 0, .high = 1000,
     .help = "For the transforms."},
    {OPTION("calibration.clip_learning_rate", calibration.clip_learning_rate), .types = Q,
     .kind = QD_NUMBER, .fallback = "0.05", .low = 0, .high = 1000,
     .help = "For the clips."},
    {OPTION("calibration.final_learning_rate", calibration.final_learning_rate), .types = Q,
     .kind = QD_NUMBER, .fallback = "5e-6", .low = 0, .high = 1000,
     .help = "Where the cosine decay ends."},
    {OPTION("calibration.weight_decay", calibration.weight_decay), .types = Q, .kind = QD_NUMBER,
     .fallback = "0.01", .low = 0, .high = 1,
     .help = "AdamW's."},
    {OPTION("calibration.smoothing", calibration.smoothing), .types = Q, .kind = QD_NUMBER,
     .fallback = "0.7", .low = 0, .high = 1,
     .help = "A column's scale starts at its largest weight to this power, over its largest "
             "input to the rest."},
    {OPTION("calibration.clip_start", calibration.clip_start), .types = Q, .kind = QD_NUMBER,
     .fallback = "4.0", .low = -4, .high = 20,
     .help = "The logit that clips start at."},
    {OPTION("calibration.relative", calibration.relative), .types = Q, .kind = QD_FLAG,
     .help = "Whether the error of a token whose state is larger than most is taken in "
             "proportion to that state. By default the method's."},

    {OPTION("probe", probe.enabled), .types = Q | P, .kind = QD_SECTION,
     .help = "FAIR-Calib's first stage, and how its prior is laid on samples."},
    {OPTION("probe.samples", probe.text.samples), .types = Q | P, .kind = QD_INTEGER,
     .fallback = "512", .low = 1, .high = MOST_SAMPLES,
     .help = "Prompts to decode."},
    {OPTION("probe.window", probe.text.window), .types = Q | P, .kind = QD_INTEGER,
     .fallback = "256", .low = 1, .high = WIDEST,
     .help = "Masks after each prompt."},
    {OPTION("probe.steps", probe.text.steps), .types = Q | P, .kind = QD_INTEGER, .fallback = "32",
     .low = 1, .high = WIDEST,
     .help = "Decoding steps. A model that decodes in blocks takes one per token by default."},
    {OPTION("probe.block_length", probe.text.block_length), .types = Q | P, .kind = QD_INTEGER,
     .low = 1, .high = WIDEST,
     .help = "By default the whole window, or the model's own blocks."},
    {OPTION("probe.policy", probe.text.policy), .types = Q, .kind = QD_CHOICE, .choices = policies,
     .help = "How decoding states are made. By default the family's usual one."},
    {OPTION("probe.threshold", probe.text.threshold), .types = Q, .kind = QD_NUMBER, .low = 0,
     .high = 1,
     .help = THRESHOLD_HELP},
    {OPTION("probe.prompt_length", probe.text.prompt_length), .types = Q | P, .kind = QD_INTEGER,
     .fallback = "128", .low = 1, .high = LONGEST,
     .help = "Tokens taken from a row that has no prompt."},
    {OPTION("probe.schedule", probe.schedule), .types = Q | P, .kind = QD_CHOICE,
     .fallback = "\"early\"", .choices = schedules, .absent = QD_EARLY,
     .help = "Which steps' commits count most."},
    {OPTION("probe.schedule_floor", probe.schedule_floor), .types = Q | P, .kind = QD_NUMBER,
     .fallback = "0.1", .low = 0, .high = 1,
     .help = "The least that a commit counts."},
    {OPTION("probe.reliability", probe.reliability), .types = Q | P, .kind = QD_CHOICE,
     .fallback = "\"probability\"", .choices = reliabilities, .absent = QD_BY_PROBABILITY,
     .help = "How confidence at a mask is measured."},
    {OPTION("probe.terms", probe.terms), .types = Q | P, .kind = QD_CHOICE, .fallback = "\"both\"",
     .choices = prior_terms, .absent = QD_BOTH_TERMS,
     .help = "The terms that make up the prior."},
    {OPTION("probe.balance", probe.balance), .types = Q | P, .kind = QD_NUMBER, .fallback = "0.0",
     .low = 0, .high = 1e6,
     .help = "The reliability term's factor; 0 gives the two terms equal totals."},
    {OPTION("probe.floor", probe.floor), .types = Q | P, .kind = QD_NUMBER, .fallback = "0.1",
     .low = 0, .high = 1000,
     .help = "The weight of positions outside the window, or of every token under `frontier`."},
    {OPTION("probe.horizon", probe.horizon), .types = Q, .kind = QD_NUMBER, .fallback = "0.125",
     .low = 0.001, .high = 1000,
     .help = "Under `frontier`: the share of the steps over which a coming commit's weight falls "
             "by e."},
    {OPTION("probe.doubt", probe.doubt), .types = Q, .kind = QD_NUMBER, .fallback = "0.8", .low = 0,
     .high = 1,
     .help = "Under `frontier`: the share of a commit's weight that is lost when its margin is "
             "1."},

    {OPTION("evaluation", evaluation.enabled), .types = Q | E, .kind = QD_SECTION,
     .may_be_false = true,
     .help = "How the artifact is measured; false skips that."},
    {OPTION("evaluation.corpus", evaluation.corpus), .types = Q | E, .kind = QD_NAME,
     .help = "Held-out text, measured beside the built-in text. Without it, about a tenth of the "
             "job's corpus is set aside, if it has one."},
    {OPTION("evaluation.samples", evaluation.text.samples), .types = Q | E, .kind = QD_INTEGER,
     .low = 1, .high = MOST_SAMPLES,
     .help = "Prompts to decode, and samples of the corpus to score. By default 8 to 32, by "
             "`effort` and the model's shape."},
    {OPTION("evaluation.length", evaluation.text.length), .types = Q | E, .kind = QD_INTEGER,
     .low = 2, .high = LONGEST,
     .help = "Tokens per sample of the corpus. By default it follows `effort`, or a diffusion "
             "model's window."},
    {OPTION("evaluation.domain_tokens", evaluation.domain_tokens), .types = Q | E,
     .kind = QD_INTEGER, .low = 0, .high = LONGEST,
     .help = "The most tokens of each kind of built-in text that KL is measured on; 0 leaves "
             "that out. By default it follows `effort`."},
    {OPTION("evaluation.draws", evaluation.draws), .types = Q | E, .kind = QD_INTEGER,
     .low = 0, .high = 1024,
     .help = "Maskings of each sample of the corpus, for a diffusion model's perplexity; 0 leaves "
             "that out. By default 2, or 4 where the window or steps are given."},
    {OPTION("evaluation.own_text", evaluation.own_text), .types = Q | E, .kind = QD_FLAG,
     .help = "Whether the artifact also decodes freely, for lag, mse_prob and accuracy. By default "
             "true, except where a causal model's answers would cost more than `effort` allows."},
    {OPTION("evaluation.trajectories", evaluation.trajectories), .types = Q | E, .kind = QD_INTEGER,
     .low = 1, .high = 64,
     .help = "Prompts whose whole trajectories are reported, and that mse_prob covers. By default "
             "2 to 8."},
    {OPTION("evaluation.reference", evaluation.reference), .types = Q | E, .kind = QD_FLAG,
     .fallback = "true",
     .help = "Whether plain rounding is measured beside it."},
    {OPTION("evaluation.window", evaluation.text.window), .types = Q | E, .kind = QD_INTEGER,
     .low = 1, .high = WIDEST,
     .help = "Tokens to generate after each prompt. By default 256, but a diffusion model's "
             "follows `effort` unless steps or block_length is given."},
    {OPTION("evaluation.steps", evaluation.text.steps), .types = Q | E, .kind = QD_INTEGER,
     .low = 1, .high = WIDEST,
     .help = "Decoding steps. By default a quarter of the window, or 64 where that or block_length "
             "is given."},
    {OPTION("evaluation.block_length", evaluation.text.block_length), .types = Q | E,
     .kind = QD_INTEGER, .low = 1, .high = WIDEST,
     .help = "By default the whole window, or the model's own blocks."},
    {OPTION("evaluation.prompt_length", evaluation.text.prompt_length), .types = Q | E,
     .kind = QD_INTEGER, .low = 1, .high = LONGEST,
     .help = "Tokens taken from a row that has no prompt. By default 128, or a default window's "
             "length if that is less."},
    {OPTION("evaluation.policy", evaluation.text.policy), .types = Q | E, .kind = QD_CHOICE,
     .choices = policies,
     .help = "By default the family's usual one."},
    {OPTION("evaluation.threshold", evaluation.text.threshold), .types = Q | E, .kind = QD_NUMBER,
     .low = 0, .high = 1,
     .help = THRESHOLD_HELP},
    {OPTION("evaluation.tasks", evaluation.tasks), .types = Q | E, .kind = QD_TEXTS, .low = 1,
     .high = QD_MOST_TASKS,
     .help = "The names of corpora whose rows have answers. Accuracy is measured on each."},
    {OPTION("evaluation.task_rows", evaluation.task_rows), .types = Q | E, .kind = QD_INTEGER,
     .low = 1, .high = MOST_SAMPLES,
     .help = "The most rows of each task that are scored, from its start; 1000 if absent."},
    {OPTION("evaluation.choice_draws", evaluation.choice_draws), .types = Q | E,
     .kind = QD_INTEGER, .low = 1, .high = 1024,
     .help = "Maskings of each choice of a multiple-choice row, for a diffusion model; 32 if "
             "absent."},

    {OPTION("gates", gates.enabled), .types = Q | E, .kind = QD_SECTION, .metadata_only = true,
     .help = "Limits on the evaluation. A miss fails the job with the code gate-missed, and "
             "keeps the artifact."},
    {OPTION("gates.flips", gates.flips), .types = Q | E, .kind = QD_NUMBER, .low = 0, .high = 1e9,
     .help = "The most flips per sequence."},
    {OPTION("gates.commit_kl", gates.commit_kl), .types = Q | E, .kind = QD_NUMBER, .low = 0,
     .high = 1e9,
     .help = "The most KL at commits."},
    {OPTION("gates.kl", gates.kl), .types = Q | E, .kind = QD_NUMBER, .low = 0, .high = 1e9,
     .help = "The most KL on held-out text, or without a corpus on all the built-in text."},
    {OPTION("gates.worst_kl", gates.worst_kl), .types = Q | E, .kind = QD_NUMBER, .low = 0,
     .high = 1e9,
     .help = "The most KL on any kind of built-in text."},
    {OPTION("gates.perplexity", gates.perplexity), .types = Q | E, .kind = QD_NUMBER, .low = 0,
     .high = 1e9,
     .help = "The highest perplexity."},
    {OPTION("gates.perplexity_ratio", gates.perplexity_ratio), .types = Q | E, .kind = QD_NUMBER,
     .low = 0, .high = 1e9,
     .help = "The highest perplexity, over the teacher's."},
    {OPTION("gates.accuracy", gates.accuracy), .types = Q | E, .kind = QD_NUMBER, .low = 0,
     .high = 1,
     .help = "The least share of right answers."},
    {OPTION("gates.accuracy_drop", gates.accuracy_drop), .types = Q | E, .kind = QD_NUMBER,
     .low = 0, .high = 1,
     .help = "The most that this share may lie under the teacher's."},
    {OPTION("gates.mean_task_drop", gates.mean_task_drop), .types = Q | E, .kind = QD_NUMBER,
     .low = 0, .high = 1,
     .help = "The most that the mean accuracy of the tasks may lie under the teacher's."},
    {OPTION("gates.worst_task_drop", gates.worst_task_drop), .types = Q | E, .kind = QD_NUMBER,
     .low = 0, .high = 1,
     .help = "The most that any task's accuracy may lie under the teacher's."},

    {OPTION("prompts", prompts), .types = G, .kind = QD_TEXTS, .low = 1, .high = 1024,
     .help = "Used as given, with no chat template."},
    {OPTION("messages", messages), .types = G, .kind = QD_OBJECTS, .low = 1, .high = 1024,
     .help = "In place of prompts: one conversation, which goes through the model's chat "
             "template."},
    {OPTION("window", generation.window), .types = G, .kind = QD_INTEGER, .fallback = "128",
     .low = 1, .high = WIDEST,
     .help = "Tokens to generate after each prompt."},
    {OPTION("steps", generation.steps), .types = G, .kind = QD_INTEGER, .low = 1, .high = WIDEST,
     .help = "Decoding steps. By default one per token."},
    {OPTION("block_length", generation.block_length), .types = G, .kind = QD_INTEGER, .low = 1,
     .high = WIDEST,
     .help = "By default the whole window, or the model's own blocks."},
    {OPTION("policy", generation.policy), .types = G, .kind = QD_CHOICE, .choices = policies,
     .help = "Which positions commit first. By default the family's usual one."},
    {OPTION("threshold", generation.threshold), .types = G, .kind = QD_NUMBER, .low = 0, .high = 1,
     .help = THRESHOLD_HELP},
    {OPTION("temperature", temperature), .types = G, .kind = QD_NUMBER, .fallback = "0.0", .low = 0,
     .high = 100,
     .help = "0 takes the top token."},
    {OPTION("top_p", top_p), .types = G, .kind = QD_NUMBER, .fallback = "1.0", .low = 0, .high = 1,
     .help = "Keeps the best tokens up to this probability. Not for LLaDA's policies."},
    {OPTION("top_k", top_k), .types = G, .kind = QD_INTEGER, .fallback = "0", .low = 0, .high = 1e6,
     .help = "Keeps so many tokens; 0 keeps all. Not for LLaDA's policies."},
    {OPTION("order_temperature", order_temperature), .types = G, .kind = QD_NUMBER,
     .fallback = "0.0", .low = 0, .high = 100,
     .help = "Above 0, commits are drawn from the softmax of their scores (Dream's alg_temp)."},
};
// clang-format on

const size_t qd_option_count = QD_COUNT(qd_option_table);

const qd_option *qd_option_named(const char *path) {
    QD_EACH_OPTION (option)
        if (strcmp(option->path, path) == 0)
            return option;
    assert(!"the path is an option's");
    abort();
}

const qd_option *qd_option_of(const qd_job_options *options, const void *field) {
    QD_EACH_OPTION (option)
        if ((const char *)options + option->offset == field)
            return option;
    assert(!"the field is an option of this struct");
    abort();
}

const char *qd_option_key_in(const qd_option *option, const char *section) {
    const char *dot = strchr(option->path, '.');
    size_t length = dot ? (size_t)(dot - option->path) : 0;
    if (length != strlen(section) || strncmp(option->path, section, length) != 0)
        return NULL;
    return dot ? dot + 1 : option->path;
}

json_t *qd_option_fallback(const qd_option *option) {
    return option->fallback ? json_loads(option->fallback, JSON_DECODE_ANY, NULL) : NULL;
}

static const char *name_at(const qd_option *option, size_t index) {
    assert(option->kind == QD_KEYWORD || option->kind == QD_CHOICE);
    return option->kind == QD_KEYWORD ? option->keyword(index) : option->choices[index].name;
}

json_t *qd_option_names(const qd_option *option) {
    json_t *names = json_array();
    for (size_t i = 0; name_at(option, i); i++)
        json_array_append_new(names, json_string(name_at(option, i)));
    return names;
}

bool qd_option_takes(const qd_option *option, const char *name) {
    for (size_t i = 0; name && name_at(option, i); i++)
        if (strcmp(name_at(option, i), name) == 0)
            return true;
    return false;
}

int qd_option_value(const qd_option *option, const char *name) {
    assert(option->kind == QD_CHOICE && qd_option_takes(option, name));
    const qd_option_choice *choice = option->choices;
    while (strcmp(choice->name, name) != 0)
        choice++;
    return choice->value;
}

const char *qd_option_name(const qd_option *option, int value) {
    assert(option->kind == QD_CHOICE);
    const qd_option_choice *choice = option->choices;
    while (choice->name && choice->value != value)
        choice++;
    assert(choice->name);
    return choice->name;
}
