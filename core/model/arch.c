#include "core/model/arch.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/base/json.h"
#include "kernels/backend.h"

enum { MAX_LAYERS = 1024, MAX_WIDTH = 1 << 17, MAX_VOCABULARY = 1 << 21, MAX_CONTEXT = 1 << 30 };

/* Reads config keys in turn and keeps the first error. */
typedef struct {
    const json_t *config;
    qd_error *err;
    bool ok;
} reader;

#define REQUIRED NAN

static double read_real(reader *r, const char *key, double low, double high, double absent) {
    json_t *given = json_object_get(r->config, key);
    double value = !given || json_is_null(given) ? absent
                   : json_is_number(given)       ? json_number_value(given)
                                                 : NAN;
    if (value == absent || (value >= low && value <= high))
        return value;
    if (r->ok)
        r->ok = qd_fail(r->err, QD_INVALID, "config.json must give %s, from %.10g to %.10g.", key,
                        low, high);
    return high;
}

static int32_t read_size(reader *r, const char *key, double high, double absent) {
    return (int32_t)read_real(r, key, 1, high, absent);
}

/* Of a list of ids, the first. */
static int32_t read_token(reader *r, const char *key, const qd_arch *arch, double absent) {
    json_t *given = json_object_get(r->config, key);
    json_auto_t *first =
        json_pack("{s:O?}", key, json_is_array(given) ? json_array_get(given, 0) : given);
    reader inner = {first, r->err, r->ok};
    int32_t token = (int32_t)read_real(&inner, key, 0, arch->vocabulary - 1, absent);
    r->ok = inner.ok;
    return token;
}

bool qd_arch_parse(qd_arch *arch, const json_t *config, qd_error *err) {
    *arch = (qd_arch){qd_family_of(config, err)};
    if (!arch->family)
        return false;
    const qd_config_keys *keys = arch->family->keys;
    reader r = {config, err, true};
    arch->layers = read_size(&r, keys->layers, MAX_LAYERS, REQUIRED);
    arch->width = read_size(&r, keys->width, MAX_WIDTH, REQUIRED);
    arch->ffn = read_size(&r, keys->ffn, MAX_WIDTH, REQUIRED);
    arch->heads = read_size(&r, keys->heads, QD_MAX_FACTOR, REQUIRED);
    arch->kv_heads = read_size(&r, keys->kv_heads, arch->heads, arch->heads);
    int32_t even_share = arch->width / arch->heads;
    arch->head_dim = read_size(&r, "head_dim", QD_MAX_HEAD_DIM, even_share);
    arch->vocabulary = read_size(&r, keys->vocabulary, MAX_VOCABULARY, REQUIRED);
    arch->context = read_size(&r, keys->context, MAX_CONTEXT, REQUIRED);
    arch->epsilon = (float)read_real(&r, "rms_norm_eps", 1e-30, 1, REQUIRED);
    arch->rope_theta = read_real(&r, "rope_theta", 1, 1e15, 10000);
    arch->mask_token = read_token(&r, "mask_token_id", arch, REQUIRED);
    arch->end_token = read_token(&r, "eos_token_id", arch, -1);
    arch->tied = qd_json_flag(config, keys->tied);
    if (!r.ok)
        return false;
    if (arch->heads % arch->kv_heads)
        return qd_fail(err, QD_INVALID, "In config.json, %s must divide %s.", keys->kv_heads,
                       keys->heads);
    if (!arch->head_dim || arch->head_dim % 2 || arch->head_dim > QD_MAX_HEAD_DIM)
        return qd_fail(err, QD_INVALID,
                       "config.json gives heads of %d values. quantd takes even sizes up to %d.",
                       arch->head_dim, QD_MAX_HEAD_DIM);
    return true;
}

const char *const qd_site_names[QD_SITES] = {"qkv", "out", "gate_up", "down"};

qd_shape qd_arch_shape(const qd_arch *arch, int32_t layer, qd_site site) {
    int64_t head_dim = arch->head_dim, ffn = arch->ffn;
    switch (site) {
    case QD_QKV:
        return (qd_shape){layer, site, (arch->heads + 2 * arch->kv_heads) * head_dim, arch->width};
    case QD_OUT:
        return (qd_shape){layer, site, arch->width, arch->heads * head_dim};
    case QD_GATE_UP:
        return (qd_shape){layer, site, 2 * ffn, arch->width};
    default:
        return (qd_shape){layer, site, arch->width, ffn};
    }
}

bool qd_arch_slice(qd_slice *slice, const qd_arch *arch, qd_shape shape, int index) {
    const qd_module_names *names = arch->family->modules;
    int64_t q = (int64_t)arch->heads * arch->head_dim,
            kv = (int64_t)arch->kv_heads * arch->head_dim;
    int modules = shape.site == QD_QKV ? 3 : shape.site == QD_GATE_UP ? 2 : 1;
    if (index >= modules)
        return false;
    const char *module = shape.site == QD_QKV   ? names->qkv[index]
                         : shape.site == QD_OUT ? names->out
                                                : names->mlp[modules == 2 ? index : 2];
    slice->module = qd_layer_module(arch, shape.layer, module);
    slice->rows = shape.site != QD_QKV ? shape.rows / modules : index ? kv : q;
    slice->first = shape.site == QD_QKV && index ? q + (index - 1) * kv : index * slice->rows;
    return true;
}

qd_name qd_layer_module(const qd_arch *arch, int32_t layer, const char *module) {
    qd_name name;
    snprintf(name.text, sizeof name.text, "%.30s.%d.%.60s", arch->family->modules->layer, layer,
             module);
    return name;
}

qd_name qd_tensor_name(const char *module, const char *suffix) {
    qd_name name;
    snprintf(name.text, sizeof name.text, "%.96s.%.30s", module, suffix);
    return name;
}

int32_t qd_tensor_layer(const qd_arch *arch, const char *name) {
    const char *prefix = arch->family->modules->layer;
    size_t length = strlen(prefix);
    return strncmp(name, prefix, length) == 0 && name[length] == '.'
               ? (int32_t)strtol(name + length + 1, NULL, 10)
               : -1;
}

/* `cols` is 0 for a vector. */
static void expect(json_t *tensors, const char *module, const char *suffix, json_int_t rows,
                   json_int_t cols, bool optional) {
    json_t *shape = cols ? json_pack("[II]", rows, cols) : json_pack("[I]", rows);
    json_object_set_new(tensors, qd_tensor_name(module, suffix).text,
                        json_pack("{s:o, s:b}", "shape", shape, "optional", optional));
}

json_t *qd_arch_tensors(const qd_arch *arch) {
    const qd_module_names *names = arch->family->modules;
    json_t *tensors = json_object();
    expect(tensors, names->embedding, "weight", arch->vocabulary, arch->width, false);
    expect(tensors, names->final_norm, "weight", arch->width, 0, false);
    expect(tensors, names->head, "weight", arch->vocabulary, arch->width, arch->tied);
    for (int32_t layer = 0; layer < arch->layers; layer++) {
        const char *norms[] = {names->attention_norm, names->mlp_norm};
        for (int i = 0; i < 2; i++)
            expect(tensors, qd_layer_module(arch, layer, norms[i]).text, "weight", arch->width, 0,
                   false);
        for (qd_site site = 0; site < QD_SITES; site++) {
            qd_shape shape = qd_arch_shape(arch, layer, site);
            qd_slice slice;
            for (int i = 0; qd_arch_slice(&slice, arch, shape, i); i++) {
                expect(tensors, slice.module.text, "weight", slice.rows, shape.cols, false);
                expect(tensors, slice.module.text, "bias", slice.rows, 0, true);
            }
        }
    }
    return tensors;
}
