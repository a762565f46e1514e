/* A config can name its model three times: vLLM goes by `architectures`, transformers by
 * `model_type`, and a model with code of its own by `auto_map`. A model that was retrained for
 * another objective often keeps its parent's names, and would run without an error. */
#include "core/checkpoint/identity.h"

#include <strings.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/checkpoint/coding.h"
#include "core/model/arch.h"

/* The family's own spelling of a class, or NULL. FSDP puts its name in front, and a model that is
 * saved without its head is a LlamaModel. */
static const char *spelling_in(const qd_family *family, const char *name) {
    if (name && strncmp(name, "FSDP", 4) == 0)
        name += 4;
    for (size_t i = 0; name && i < QD_COUNT(family->architectures); i++) {
        const char *own = family->architectures[i], *tail = own ? strstr(own, "ForCausalLM") : NULL;
        if ((own && strcasecmp(name, own) == 0) ||
            (tail && strncasecmp(name, own, (size_t)(tail - own)) == 0 &&
             strcmp(name + (tail - own), "Model") == 0))
            return own;
    }
    return NULL;
}

/* Its place among the family's, or -1. */
static int type_number(const qd_family *family, const char *type) {
    for (int i = 0; type && i < (int)QD_COUNT(family->types) && family->types[i]; i++)
        if (strcmp(type, family->types[i]) == 0)
            return i;
    return -1;
}

static bool has_type(const qd_family *family, const char *type) {
    return type_number(family, type) >= 0;
}

/* The three names, and the family of each. Any may be NULL. */
typedef struct {
    const char *architecture, *type, *code;
    const qd_family *by_architecture, *by_type, *by_code;
} names;

static bool is_model_entry(const char *key) {
    return strncmp(key, "AutoModel", strlen("AutoModel")) == 0;
}

static names names_of(const json_t *config) {
    names n = {json_string_value(json_array_get(json_object_get(config, "architectures"), 0)),
               qd_json_string(config, "model_type")};
    QD_EACH_FAMILY (family) {
        if (!n.by_architecture && spelling_in(family, n.architecture))
            n.by_architecture = family;
        if (!n.by_type && has_type(family, n.type))
            n.by_type = family;
    }
    const char *key;
    json_t *entry;
    json_object_foreach (json_object_get(config, "auto_map"), key, entry) {
        if (!is_model_entry(key) || !json_is_string(entry) || n.by_code)
            continue;
        n.code = json_string_value(entry);
        const char *dot = strrchr(n.code, '.');
        QD_EACH_FAMILY (family)
            if (!n.by_code && dot && spelling_in(family, dot + 1))
                n.by_code = family;
    }
    return n;
}

static const qd_family *likely_family(const names *n) {
    if (n->by_architecture && n->by_architecture->own_code)
        return n->by_architecture;
    if (n->by_type && !n->by_type->own_code)
        return n->by_type;
    return n->architecture ? n->by_architecture : n->by_code ? n->by_code : n->by_type;
}

/* Why the model may not be a plain one of this family, or NULL. */
static char *sign_of_another(const json_t *config, const names *n, const qd_family *family) {
    bool causal = family->objective == QD_AUTOREGRESSIVE;
    bool leftover = n->code && family->former_code && strstr(n->code, family->former_code);
    if (n->code && !leftover && (!family->own_code || n->by_code != family))
        return qd_format("its auto_map points to other model code, %.200s", n->code);
    if (n->architecture && !n->by_architecture)
        return qd_format("its architecture is %.100s", n->architecture);
    if (n->type && !family->own_code && !has_type(family, n->type))
        return qd_format("its model_type is %.100s", n->type);
    if (causal && json_is_number(json_object_get(config, "mask_token_id")))
        return qd_format("it has a mask_token_id, as diffusion models do");
    if (causal && qd_json_truthy(config, "use_bidirectional_attention") &&
        !qd_json_is(config, "use_bidirectional_attention", "vision"))
        return qd_format("it sets use_bidirectional_attention");
    if (!causal && !family->blocking.length && !family->in_blocks && qd_block_length_key(config))
        return qd_format("its %s suggests block-causal attention, which that family does not have",
                         qd_block_length_key(config));
    return NULL;
}

static bool is_in_doubt(const json_t *config, const names *n, const qd_family *family,
                        qd_error *why) {
    QD_AUTOFREE char *sign = sign_of_another(config, n, family);
    if (!sign)
        return false;
    const qd_family *other = n->by_code ? n->by_code : family->own_code ? NULL : n->by_type;
    QD_AUTOFREE char *second =
        other && other != family ? qd_format(", but \"%s\" looks more likely", other->name) : NULL;
    qd_error_set(why, QD_INVALID,
                 "config.json names the family %s, but %s. Say what it is with the job option "
                 "`family`: \"%s\" runs it as a plain model of that family%s.",
                 family->name, sign, family->name, second ? second : "");
    return true;
}

/* Merging into a model that bitsandbytes had loaded gives 16-bit weights, and leaves its block in
 * the config. If the tensors are quantized after all, they say so themselves. */
static bool is_leftover(const json_t *block) {
    return qd_json_is(block, "quant_method", "bitsandbytes") ||
           qd_json_flag(block, "load_in_4bit") || qd_json_flag(block, "load_in_8bit");
}

json_t *qd_config_quantization(const json_t *config) {
    json_t *block = json_object_get(config, "quantization_config");
    return json_object_size(block) && !is_leftover(block) ? block : NULL;
}

static bool drop_leftovers(json_t *config, json_t *warnings, qd_error *err) {
    if (is_leftover(json_object_get(config, "quantization_config")))
        json_array_append_new(warnings,
                              json_string("config.json has a leftover quantization_config of "
                                          "bitsandbytes, which the artifact does not get."));
    const json_t *quantization = qd_config_quantization(config);
    if (quantization && !qd_coding_check_config(quantization, err))
        return false;
    const char *file = qd_json_string(config, "transformers_weights");
    if (file && strcmp(file, "model.safetensors") != 0 &&
        strcmp(file, "model.safetensors.index.json") != 0)
        return qd_fail(err, QD_INVALID,
                       "config.json's transformers_weights puts the weights in %.200s. Give them "
                       "their usual name, and delete that key.",
                       file);
    json_object_del(config, "quantization_config");
    json_object_del(config, "_pre_quantization_dtype");
    json_object_del(config, "transformers_weights");
    return true;
}

/* Loaders must run what was calibrated, so a family that they have loses the model's own code. */
static void drop_code(json_t *config) {
    json_t *map = json_object_get(config, "auto_map"), *entry;
    const char *key;
    void *next;
    json_object_foreach_safe (map, next, key, entry)
        if (is_model_entry(key) || strcmp(key, "AutoConfig") == 0)
            json_object_del(map, key);
    if (!json_object_size(map))
        json_object_del(config, "auto_map");
}

static json_t *cleaned(const json_t *config, const names *n, const qd_family *family,
                       json_t *warnings, qd_error *err) {
    json_auto_t *clean = json_deep_copy(config);
    const char *spelling = spelling_in(family, n->architecture);
    json_object_set_new(clean, "architectures",
                        json_pack("[s]", spelling ? spelling : family->architectures[0]));
    int type = type_number(family, n->type);
    if (!family->own_code && (type < 0 || !family->architectures[type]))
        json_object_set_new(clean, "model_type", json_string(family->types[0]));
    if (!family->own_code && n->code)
        drop_code(clean);
    json_object_del(clean, QD_IN_BLOCKS_KEY);
    QD_EACH_FAMILY (twin)
        if (twin->in_blocks == family)
            json_object_set_new(clean, QD_IN_BLOCKS_KEY, json_true());
    return drop_leftovers(clean, warnings, err) ? json_incref(clean) : NULL;
}

/* A known wrapper leaves no doubt of its family. */
static json_t *resolve_wrapped(const json_t *config, const char *asked, json_t *warnings,
                               qd_error *err) {
    json_auto_t *text = qd_text_config(config), *clean = json_deep_copy(config);
    const qd_family *family = qd_family_of(text, err);
    if (!family || !drop_leftovers(clean, warnings, err))
        return NULL;
    json_object_set_new(clean, "architectures",
                        json_pack("[s]", qd_wrapper_of(config)->architecture));
    if (!asked || strcmp(asked, family->name) == 0)
        return json_incref(clean);
    qd_error_set(err, QD_INVALID, "This model wraps one of the family %s. Leave `family` out.",
                 family->name);
    return NULL;
}

/* A doubt is an error where `undecided` is NULL. */
static json_t *resolve(const json_t *config, json_t *warnings, bool *undecided, qd_error *err) {
    if (qd_wrapper_of(config))
        return resolve_wrapped(config, NULL, warnings, err);
    names n = names_of(config);
    const qd_family *family = likely_family(&n);
    if (!family) {
        qd_family_of(config, err); /* for its message */
        return NULL;
    }
    qd_error doubt;
    if (is_in_doubt(config, &n, family, undecided ? &doubt : err)) {
        if (!undecided)
            return NULL;
        *undecided = true;
        json_array_append_new(warnings, json_string(doubt.message));
    } else if (n.by_architecture && n.by_architecture != family) {
        json_array_append_new(warnings,
                              json_sprintf("config.json has the architecture %s and the model_type "
                                           "%s. The second decides, as in transformers.",
                                           n.architecture, n.type));
    }
    if (family->in_blocks &&
        (qd_block_length_key(config) || qd_json_flag(config, QD_IN_BLOCKS_KEY)))
        family = family->in_blocks;
    return cleaned(config, &n, family, warnings, err);
}

json_t *qd_config_resolve_tentatively(const json_t *config, json_t *warnings, bool *undecided,
                                      qd_error *err) {
    *undecided = false;
    return resolve(config, warnings, undecided, err);
}

json_t *qd_config_resolve(const json_t *config, const char *family, json_t *warnings,
                          qd_error *err) {
    if (!family)
        return resolve(config, warnings, NULL, err);
    if (qd_wrapper_of(config))
        return resolve_wrapped(config, family, warnings, err);
    names n = names_of(config);
    if (qd_family_named(family))
        return cleaned(config, &n, qd_family_named(family), warnings, err);
    qd_error_set(err, QD_INVALID, "quantd has no family %.100s.", family);
    return NULL;
}

bool qd_config_check(const json_t *config, qd_error *err) {
    bool undecided;
    qd_arch arch;
    json_auto_t *clean = qd_config_resolve_tentatively(config, NULL, &undecided, err);
    if (!clean || !qd_arch_parse(&arch, clean, err))
        return false;
    qd_arch_free(&arch);
    return true;
}
