/* What llama-quantize's names mean: the type that it gives each tensor, as of b9222. quantd takes
 * only the total from that. Where an importance matrix changes a type, this has the smaller one. */
#include <strings.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/export/gguf.h"
#include "core/export/gguf/tensors.h"

// clang-format off
const qd_gguf_preset qd_gguf_presets[] = {
    {"IQ2_XXS", 19, "IQ2_XXS"}, {"IQ2_XS", 20, "IQ2_XS"}, {"IQ2_S", 28, "IQ2_XS"},
    {"IQ2_M", 29, "IQ2_S"}, {"Q2_K_S", 21, "Q2_K"}, {"Q2_K", 10, "Q2_K"},
    {"IQ3_XXS", 23, "IQ3_XXS"}, {"IQ3_XS", 22, "IQ3_S"}, {"IQ3_S", 26, "IQ3_S"},
    {"IQ3_M", 27, "IQ3_S"}, {"Q3_K_S", 11, "Q3_K"}, {"Q3_K_M", 12, "Q3_K", "Q3_K"},
    {"Q3_K_L", 13, "Q3_K"},
    {"IQ4_XS", 30, "IQ4_XS"}, {"IQ4_NL", 25, "IQ4_NL"}, {"Q4_0", 2, "Q4_0"}, {"Q4_1", 3, "Q4_1"},
    {"Q4_K_S", 14, "Q4_K"}, {"Q4_K_M", 15, "Q4_K", "Q4_K"},
    {"Q5_0", 8, "Q5_0"}, {"Q5_1", 9, "Q5_1"}, {"Q5_K_S", 16, "Q5_K"},
    {"Q5_K_M", 17, "Q5_K", "Q5_K"},
    {"Q6_K", 18, "Q6_K"}, {"Q8_0", 7, "Q8_0"},
    {"BF16", 32, "BF16"}, {"F16", 1, "F16"}, {"F32", 0, "F32"},
    {0},
};
// clang-format on

/* What may be true of a tensor, its layer and its model. */
enum {
    EMBEDDING = 1 << 0,
    HEAD = 1 << 1, /* or an embedding that serves as one */
    QUERY = 1 << 2,
    KEY = 1 << 3,
    VALUE = 1 << 4, /* or all three, fused */
    OUT = 1 << 5,
    GATE_UP = 1 << 6,
    DOWN = 1 << 7,
    NARROW = 1 << 8, /* 256 does not divide its width */

    FIRST_2 = 1 << 9,
    FIRST_4 = 1 << 10,
    FIRST_16TH = 1 << 11,
    FIRST_8TH = 1 << 12,
    MIDDLE = 1 << 13,   /* in neither the first eighth nor the last */
    FAVOURED = 1 << 14, /* in one of those, or in every third layer between them */

    GQA = 1 << 15, /* four or more heads share a key */
    EXPERTS_4_UP = 1 << 16,
    EXPERTS_8 = 1 << 17,
    LIKE_70B = 1 << 18,
};

#define IQ2_LOW "IQ2_XXS IQ2_XS "
#define IQ2_HIGH "IQ2_S IQ2_M "
#define IQ2 IQ2_LOW IQ2_HIGH
#define IQ3 "IQ3_XXS IQ3_XS IQ3_S IQ3_M "
#define IQ4 "IQ4_XS IQ4_NL "

/* The first rule holds whose facts are all true and which lists the preset, or lists none. */
// clang-format off
static const struct {
    uint32_t facts;
    const char *type, *presets;
} rules[] = {
    {HEAD | NARROW,               "Q8_0"},
    {HEAD,                        "Q8_0",    "Q8_0"},
    {HEAD,                        "Q5_K",    IQ2 "IQ3_XXS"},
    {HEAD,                        "Q6_K"},
    {EMBEDDING,                   "Q2_K",    IQ2_LOW},
    {EMBEDDING,                   "IQ3_S",   IQ2_HIGH "IQ3_XXS"},

    {KEY | EXPERTS_8,             "Q4_K",    IQ2},
    {KEY | EXPERTS_8,             "Q8_0"},
    {KEY,                         "IQ2_S",   "IQ3_XXS"},
    {KEY,                         "IQ3_XXS", "IQ3_XS"},
    {QUERY,                       "IQ2_S",   "IQ3_XXS"},
    {QUERY,                       "IQ3_XXS", "IQ3_XS"},

    {VALUE | EXPERTS_4_UP,        "Q4_K",    IQ2},
    {VALUE | EXPERTS_8,           "Q8_0"},
    {VALUE | FAVOURED,            "Q6_K",    "Q4_K_M Q5_K_M"},
    {VALUE | LIKE_70B,            "Q5_K",    "Q2_K IQ3_M Q3_K_S Q3_K_M Q4_K_S Q4_K_M"},
    {VALUE | LIKE_70B | GQA,      "Q5_K",    IQ3 "Q2_K_S"},
    {VALUE | GQA,                 "Q4_K",    IQ2 IQ3 "Q2_K_S Q2_K"},
    {VALUE | GQA,                 "Q5_K",    IQ4},
    {VALUE | FIRST_2,             "Q5_K",    "Q3_K_M"},
    {VALUE | FIRST_4,             "Q5_K",    "Q4_K_S"},
    {VALUE,                       "Q2_K",    IQ2_LOW},
    {VALUE,                       "IQ3_S",   IQ2_HIGH},
    {VALUE,                       "Q3_K",    "Q2_K"},
    {VALUE,                       "Q4_K",    "IQ3_M Q3_K_M"},
    {VALUE,                       "Q5_K",    "Q3_K_L"},

    {OUT | EXPERTS_8,             "Q5_K",    IQ2 IQ3 IQ4 "Q2_K Q3_K_S Q3_K_M Q4_K_S Q4_K_M"},
    {OUT | EXPERTS_8,             "Q3_K",    "Q3_K_L"},
    {OUT,                         "IQ3_S",   IQ2_HIGH "IQ3_XXS"},
    {OUT,                         "Q3_K",    "Q2_K"},
    {OUT,                         "Q4_K",    "IQ3_M Q3_K_M"},
    {OUT,                         "Q5_K",    "Q3_K_L"},

    {GATE_UP | MIDDLE,            "IQ3_XXS", "IQ3_XS"},

    {DOWN | FAVOURED,             "Q6_K",    "Q4_K_M Q5_K_M"},
    {DOWN | FAVOURED | EXPERTS_8, "Q4_K",    "IQ3_M"},
    {DOWN | FIRST_16TH,           "Q5_K",    "Q3_K_M"},
    {DOWN | FIRST_8TH,            "Q2_K",    IQ2_LOW},
    {DOWN | FIRST_8TH,            "IQ3_S",   IQ2_HIGH},
    {DOWN | FIRST_8TH,            "Q4_K",    "Q2_K_S IQ3_M"},
    {DOWN | FIRST_8TH,            "Q5_K",    "Q4_K_S"},
    {DOWN,                        "Q3_K",    "Q2_K"},
    {DOWN,                        "Q4_K",    "Q3_K_M"},
    {DOWN,                        "Q5_K",    "Q3_K_L"},
};

/* For a width that a type's block does not divide. F16 is the last resort. */
static const struct {
    const char *type, *instead_of;
} fallbacks[] = {
    {"IQ4_NL", "IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S IQ4_XS"},
    {"Q4_0", "Q2_K Q3_K"}, {"Q5_0", "Q4_K"}, {"Q5_1", "Q5_K"}, {"Q8_0", "Q6_K"},
};

/* By a piece of a tensor's name in the file. */
static const struct {
    const char *piece;
    uint32_t role;
} roles[] = {
    {"attn_qkv.", VALUE}, {"attn_q.", QUERY}, {"attn_k.", KEY}, {"attn_v.", VALUE},
    {"attn_output.", OUT}, {"ffn_gate", GATE_UP}, {"ffn_up", GATE_UP}, {"ffn_down", DOWN},
};
// clang-format on

const qd_gguf_preset *qd_gguf_preset_named(const char *name) {
    for (const qd_gguf_preset *p = qd_gguf_presets; name && p->name; p++)
        if (strcasecmp(p->name, name) == 0 || (p->alias && strcasecmp(p->alias, name) == 0))
            return p;
    return NULL;
}

bool qd_gguf_preset_quantizes(const qd_gguf_preset *preset) {
    return qd_gguf_type_named(preset->type)->cols > 1;
}

bool qd_gguf_preset_is_budget(const qd_gguf_preset *preset) {
    return preset && qd_gguf_preset_quantizes(preset) &&
           qd_grid_type_named(preset->type)->ggml_block == QD_SUPER_BLOCK;
}

const qd_gguf_preset *qd_gguf_preset_of(const json_t *request) {
    return qd_gguf_preset_named(qd_json_string(request, "scheme"));
}

const char *qd_gguf_float_type(const json_t *request, qd_type source_type) {
    const qd_gguf_preset *preset = qd_gguf_preset_of(request);
    return preset && !qd_gguf_preset_quantizes(preset) ? preset->type : qd_type_name(source_type);
}

static bool lists(const char *words, const char *word) {
    size_t size = strlen(word);
    for (const char *at = strstr(words, word); at; at = strstr(at + size, word))
        if ((at == words || at[-1] == ' ') && (!at[size] || at[size] == ' '))
            return true;
    return false;
}

static uint32_t facts_of_model(const qd_arch *arch) {
    const char *name = arch->gguf.name ? arch->gguf.name : "";
    bool like_70b =
        arch->layers == 80 && (strcmp(name, "qwen2") == 0 ||
                               (strcmp(name, "llama") == 0 && arch->heads != arch->kv_heads));
    return GQA * (arch->heads / arch->kv_heads >= 4) | EXPERTS_4_UP * (arch->experts.count >= 4) |
           EXPERTS_8 * (arch->experts.count == 8) | LIKE_70B * like_70b;
}

static uint32_t facts_of_layer(int32_t layer, int32_t count) {
    int32_t eighth = count / 8;
    bool middle = layer >= eighth && layer < 7 * count / 8;
    return FIRST_2 * (layer < 2) | FIRST_4 * (layer < 4) | FIRST_16TH * (layer < count / 16) |
           FIRST_8TH * (layer < eighth) | MIDDLE * middle |
           FAVOURED * (!middle || (layer - eighth) % 3 == 2);
}

static uint32_t facts_of_linear(const qd_arch *arch, const qd_gguf_tensor *t) {
    for (size_t i = 0; i < QD_COUNT(roles); i++)
        if (strstr(t->name.text, roles[i].piece))
            return roles[i].role | facts_of_layer(t->spec->layer, arch->layers) |
                   facts_of_model(arch);
    return 0;
}

static const char *wanted_type(const qd_gguf_preset *preset, uint32_t facts) {
    for (size_t i = 0; qd_gguf_preset_quantizes(preset) && i < QD_COUNT(rules); i++)
        if (!(rules[i].facts & ~facts) &&
            (!rules[i].presets || lists(rules[i].presets, preset->name)))
            return rules[i].type;
    return preset->type;
}

static const qd_gguf_type *type_for(const qd_gguf_preset *preset, uint32_t facts, int64_t cols) {
    const qd_gguf_type *type =
        qd_gguf_type_named(wanted_type(preset, facts | NARROW * (cols % QD_SUPER_BLOCK != 0)));
    for (size_t i = 0; i < QD_COUNT(fallbacks); i++)
        if (cols % type->cols && lists(fallbacks[i].instead_of, type->name))
            type = qd_gguf_type_named(fallbacks[i].type);
    return cols % type->cols ? qd_gguf_type_named("F16") : type;
}

const char *qd_gguf_preset_head(const qd_gguf_preset *preset, const qd_arch *arch) {
    return type_for(preset, HEAD, arch->width)->name;
}

const char *qd_gguf_preset_embedding(const qd_gguf_preset *preset, const qd_arch *arch) {
    return type_for(preset, qd_gguf_has_head(arch) ? EMBEDDING : HEAD, arch->width)->name;
}

/* llama-quantize takes this table for another embedding, which may be the head. */
const char *qd_gguf_preset_layer_inputs(const qd_gguf_preset *preset, const qd_arch *arch) {
    const qd_tensor_spec *table = arch->layer_inputs.table;
    uint32_t facts = qd_gguf_has_head(arch) ? EMBEDDING : HEAD;
    return table ? type_for(preset, facts, table->shape.cols)->name : NULL;
}

int64_t qd_gguf_preset_bytes(const qd_gguf_preset *preset, const qd_arch *arch) {
    qd_gguf_tensors tensors = qd_gguf_tensors_of(arch);
    size_t bytes = 0;
    for (const qd_gguf_tensor *t = tensors.items; t < tensors.items + tensors.count; t++) {
        /* quantd keeps a Gated DeltaNet's gates in fp32, and the rest pays for that. */
        if (t->spec->kind == QD_ROUTER && strstr(t->name.text, ".ssm_"))
            bytes += qd_gguf_tensor_size(t, type_for(preset, 0, qd_gguf_cols(t))) -
                     (size_t)qd_gguf_values(t) * sizeof(float);
        if (!qd_gguf_is_large(t))
            continue;
        uint32_t facts = t->spec->kind == QD_LINEAR ? facts_of_linear(arch, t)
                         : (t == tensors.items || t->spec->in_trunk) && qd_gguf_has_head(arch)
                             ? EMBEDDING
                             : HEAD;
        bytes += qd_gguf_tensor_size(t, type_for(preset, facts, qd_gguf_cols(t)));
    }
    free(tensors.items);
    return (int64_t)bytes;
}
