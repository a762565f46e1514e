#include "core/job/option_table.h"

#include "core/base/memory.h"

enum {
    Q = QD_QUANTIZE,
    P = QD_PROBE,
    E = QD_EVALUATE,
    G = QD_GENERATE,
    MOST_SAMPLES = 16384,
    LONGEST = 32768,
    WIDEST = 4096,
};

#define POLICIES "low_confidence random origin maskgit_plus topk_margin entropy greedy"

// clang-format off
const qd_option qd_options[] = {
    {"type", Q | P | E | G, QD_CHOICE, "\"quantize\"", "What the job does.",
     .choices = "quantize probe evaluate generate"},
    {"checkpoint", Q | P | E, QD_NAME, NULL,
     "The model to quantize or probe. For `evaluate`, the teacher: by default the artifact's source."},
    {"corpus", Q | P, QD_NAME, NULL, "The text to calibrate on. Plain rounding needs none."},
    {"artifact", E, QD_NAME, NULL, "The artifact to evaluate."},
    {"model", G, QD_NAME, NULL, "The checkpoint or artifact to generate with."},
    {"name", Q, QD_NAME, NULL, "The artifact's name. By default one is made up."},
    {"seed", Q | P | E | G, QD_INTEGER, "0", "Keys everything that is random.", 0, 9007199254740991},

    {"method", Q, QD_CHOICE, "\"auto\"", "A named choice of the recipe's options.",
     .choices = "auto rtn gptq quarot flatquant fair-calib clha clha-mp"},
    {"scheme", Q, QD_CHOICE, "\"w4a16\"", "The bits of weights and of activations, or a float grid.",
     .choices = "w2a4 w2a8 w2a16 w3a4 w3a8 w3a16 w4a4 w4a8 w4a16 w8a4 w8a8 w8a16 "
                "fp8 nvfp4 mxfp4"},
    {"group_size", Q, QD_INTEGER, NULL,
     "Columns that share a scale; 0 is a whole row. By default 0 when activations are quantized, "
     "else the largest of 128, 64 and 32 that divides every width.", 0, 131072},
    {"symmetric", Q, QD_FLAG, NULL,
     "Whether weights have no zero points. By default true, except for weight-only 2 and 3 bits "
     "where the format keeps zero points."},
    {"targets", Q, QD_CHOICE, "\"all\"",
     "Every linear of every layer, or only routed and always-on experts. Never routers.",
     .choices = "all experts"},
    {"always_on_bits", Q, QD_INTEGER, NULL,
     "The bits of always-on experts' weights. clha-mp makes it one more than the scheme's.", 2, 8},
    {"format", Q, QD_CHOICE, NULL, "By default the first that can hold the result.",
     .choices = "compressed-tensors quantd gguf"},
    {"tensor_parallel", Q, QD_INTEGER, NULL,
     "The number of GPUs that the artifact must divide among; it also limits the default group size.", 1, 16},

    {"weighting", Q, QD_CHOICE, NULL,
     "Token weights: all equal, FAIR-Calib's position prior, or 1 over its window. By default the method's.",
     .choices = "uniform prior window"},
    {"transform", Q, QD_CHOICE, NULL, "What is applied to each input before rounding. By default the method's.",
     .choices = "none learned hadamard"},
    {"block_input", Q, QD_CHOICE, NULL,
     "What a block is calibrated on: the teacher's states, or those of the quantized blocks before it. "
     "By default the method's.", .choices = "teacher quantized"},
    {"rounding", Q, QD_CHOICE, NULL, "By default the method's.", .choices = "nearest gptq"},
    {"clip_search", Q, QD_FLAG, NULL,
     "Whether each group's range is shrunk to what gives the least error, in place of any learned "
     "clips. By default true with GPTQ."},
    {"damping", Q, QD_NUMBER, NULL,
     "GPTQ: the share of a Hessian's mean diagonal that is added to it. By default 0.01.", 1e-9, 1},
    {"sequential", Q, QD_FLAG, NULL,
     "GPTQ: whether a linear sees the rounding of those before it in its block. By default true with a correction."},
    {"correction", Q, QD_CHOICE, NULL,
     "GPTQ: how far weights make up for the error in their input; auto chooses on held-back samples. "
     "By default the method's.", .choices = "none half full auto"},
    {"aggregation", Q, QD_CHOICE, NULL,
     "GPTQ: how the layers that share an expert weigh in its Hessian. By default routing.",
     .choices = "routing equal primary"},
    {"router_sharpness", Q | E, QD_NUMBER, NULL,
     "Multiplies routers' logits, in calibration and evaluation only.", 0.01, 100},
    {"prior", Q | P, QD_NAME, NULL,
     "The id of a job that probed. `quantize` uses its prior in place of probing; `probe` reports "
     "Spearman's correlation with it."},

    {"calibration", Q, QD_SECTION, NULL, "The samples, and the training of transforms."},
    {"calibration.samples", Q, QD_INTEGER, "128", "Samples to calibrate on.", 1, MOST_SAMPLES},
    {"calibration.length", Q, QD_INTEGER, NULL,
     "Tokens per sample. By default 1024 for fair-calib and 2048 otherwise.", 2, LONGEST},
    {"calibration.epochs", Q, QD_INTEGER, "15", "Passes over the samples for each block.", 0, 10000},
    {"calibration.batch", Q, QD_INTEGER, "4", "Samples per training step.", 1, 1024},
    {"calibration.learning_rate", Q, QD_NUMBER, "0.005", "For the transforms.", 0, 1000},
    {"calibration.clip_learning_rate", Q, QD_NUMBER, "0.05", "For the clips.", 0, 1000},
    {"calibration.final_learning_rate", Q, QD_NUMBER, "5e-6", "Where the cosine decay ends.", 0, 1000},
    {"calibration.weight_decay", Q, QD_NUMBER, "0.01", "AdamW's.", 0, 1},
    {"calibration.smoothing", Q, QD_NUMBER, "0.7",
     "A column's scale starts at its largest weight to this power, over its largest input to the rest.", 0, 1},
    {"calibration.clip_start", Q, QD_NUMBER, "4.0", "The logit that clips start at.", -4, 20},

    {"probe", Q | P, QD_SECTION, NULL, "FAIR-Calib's first stage, and how its prior is laid on samples."},
    {"probe.samples", Q | P, QD_INTEGER, "512", "Prompts to decode.", 1, MOST_SAMPLES},
    {"probe.window", Q | P, QD_INTEGER, "256", "Masks after each prompt.", 1, WIDEST},
    {"probe.steps", Q | P, QD_INTEGER, "32", "Decoding steps.", 1, WIDEST},
    {"probe.block_length", Q | P, QD_INTEGER, NULL, "By default the whole window.", 1, WIDEST},
    {"probe.prompt_length", Q | P, QD_INTEGER, "128", "Tokens taken from a row that has no prompt.", 1, LONGEST},
    {"probe.schedule", Q | P, QD_CHOICE, "\"early\"", "Which steps' commits count most.",
     .choices = "early late uniform"},
    {"probe.schedule_floor", Q | P, QD_NUMBER, "0.1", "The least that a commit counts.", 0, 1},
    {"probe.reliability", Q | P, QD_CHOICE, "\"probability\"", "How confidence at a mask is measured.",
     .choices = "probability entropy margin"},
    {"probe.terms", Q | P, QD_CHOICE, "\"both\"", "The terms that make up the prior.",
     .choices = "both frontier reliability"},
    {"probe.balance", Q | P, QD_NUMBER, "0.0",
     "The reliability term's factor; 0 gives the two terms equal totals.", 0, 1e6},
    {"probe.floor", Q | P, QD_NUMBER, "0.1", "The weight of positions outside the window.", 0, 1000},

    {"evaluation", Q | E, QD_SECTION, NULL, "How the artifact is measured; false skips that."},
    {"evaluation.corpus", Q | E, QD_NAME, NULL,
     "Held-out text. Without it, about a tenth of the job's corpus is set aside."},
    {"evaluation.samples", Q | E, QD_INTEGER, "32", "Prompts to decode, and samples to score.", 1, MOST_SAMPLES},
    {"evaluation.length", Q | E, QD_INTEGER, "2048", "Tokens per sample, for perplexity.", 2, LONGEST},
    {"evaluation.window", Q | E, QD_INTEGER, "256", "Tokens to generate after each.", 1, WIDEST},
    {"evaluation.steps", Q | E, QD_INTEGER, "64", "Decoding steps.", 1, WIDEST},
    {"evaluation.block_length", Q | E, QD_INTEGER, NULL, "By default the whole window.", 1, WIDEST},
    {"evaluation.prompt_length", Q | E, QD_INTEGER, "128", "Tokens taken from a row that has no prompt.", 1, LONGEST},
    {"evaluation.policy", Q | E, QD_CHOICE, NULL, "By default the family's usual one.",
     .choices = POLICIES},

    {"prompts", G, QD_TEXTS, NULL, "Used as given, with no chat template.", 1, 1024},
    {"window", G, QD_INTEGER, "128", "Tokens to generate after each prompt.", 1, WIDEST},
    {"steps", G, QD_INTEGER, NULL, "Decoding steps. By default one per token.", 1, WIDEST},
    {"block_length", G, QD_INTEGER, NULL, "By default the whole window.", 1, WIDEST},
    {"policy", G, QD_CHOICE, NULL, "Which positions commit first. By default the family's usual one.",
     .choices = POLICIES},
    {"temperature", G, QD_NUMBER, "0.0", "0 takes the top token.", 0, 100},
    {"top_p", G, QD_NUMBER, "1.0", "Keeps the best tokens up to this probability. Not for LLaDA's policies.", 0, 1},
    {"top_k", G, QD_INTEGER, "0", "Keeps so many tokens; 0 keeps all. Not for LLaDA's policies.", 0, 1e6},
    {"order_temperature", G, QD_NUMBER, "0.0",
     "Above 0, commits are drawn from the softmax of their scores (Dream's alg_temp).", 0, 100},
};
// clang-format on

const size_t qd_option_count = QD_COUNT(qd_options);
