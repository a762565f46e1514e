#include "core/model/layout.h"

#include <stdio.h>
#include <stdlib.h>

const char *const qd_site_names[QD_SITES] = {
    "qkv", "out", "gate_up", "down", "expert_gate_up", "expert_down"};

qd_shape qd_arch_shape(const qd_arch *arch, int32_t layer, qd_site site) {
    const qd_experts *experts = &arch->experts;
    int64_t head_dim = arch->head_dim, width = arch->width;
    if (site == QD_QKV)
        return (qd_shape){layer, site, (arch->heads + 2 * arch->kv_heads) * head_dim, width, 1};
    if (site == QD_OUT)
        return (qd_shape){layer, site, width, arch->heads * head_dim, 1};
    int64_t ffn = arch->routes[layer] ? experts->always_on_ffn : arch->ffn;
    int32_t count = 1;
    if (qd_site_is_routed(site)) {
        ffn = arch->routes[layer] ? experts->ffn : 0;
        count = experts->count;
        layer -= ffn ? (layer - experts->first_layer) % experts->share : 0;
    }
    return qd_site_writes_state(site) ? (qd_shape){layer, site, ffn ? count * width : 0, ffn, count}
                                      : (qd_shape){layer, site, 2 * ffn * count, width, count};
}

bool qd_arch_next_shape(const qd_arch *arch, qd_shape *shape) {
    int32_t next = shape->rows ? shape->layer * QD_SITES + (int32_t)shape->site + 1 : 0;
    for (; next < arch->layers * QD_SITES; next++) {
        *shape = qd_arch_shape(arch, next / QD_SITES, (qd_site)(next % QD_SITES));
        if (shape->rows && shape->layer == next / QD_SITES)
            return true;
    }
    return false;
}

static qd_name module_of(const qd_arch *arch, qd_shape shape, int expert, int part) {
    const qd_module_names *names = arch->family->modules;
    const qd_expert_names *experts = arch->family->experts;
    int mlp = qd_site_writes_state(shape.site) ? 2 : part;
    char routed[61];
    if (qd_site_is_routed(shape.site))
        snprintf(routed, sizeof routed, "%.30s.%d.%.16s", experts->experts, expert,
                 experts->mlp[mlp]);
    return qd_layer_module(arch, shape.layer,
                           shape.site == QD_QKV            ? names->qkv[part]
                           : shape.site == QD_OUT          ? names->out
                           : qd_site_is_routed(shape.site) ? routed
                           : arch->routes[shape.layer]     ? experts->always_on[mlp]
                                                           : names->mlp[mlp]);
}

bool qd_arch_slice(qd_slice *slice, const qd_arch *arch, qd_shape shape, int index) {
    int64_t q = (int64_t)arch->heads * arch->head_dim,
            kv = (int64_t)arch->kv_heads * arch->head_dim;
    int parts = shape.site == QD_QKV ? 3 : qd_site_writes_state(shape.site) ? 1 : 2;
    if (index >= parts * shape.experts)
        return false;
    slice->module = module_of(arch, shape, index / parts, index % parts);
    slice->rows = shape.site != QD_QKV ? shape.rows / shape.experts / parts : index ? kv : q;
    slice->first = shape.site == QD_QKV && index ? q + (index - 1) * kv : index * slice->rows;
    return true;
}

qd_name qd_first_module(const qd_arch *arch, qd_shape shape) {
    return module_of(arch, shape, 0, 0);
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

static void expect_norms_and_router(json_t *tensors, const qd_arch *arch, int32_t layer) {
    const qd_family *family = arch->family;
    const char *norms[] = {family->modules->attention_norm, family->modules->mlp_norm,
                           family->modules->qk_norms[0], family->modules->qk_norms[1]};
    for (int i = 0; i < (family->qk_norm ? 4 : 2); i++)
        expect(tensors, qd_layer_module(arch, layer, norms[i]).text, "weight",
               i < 2 ? arch->width : arch->head_dim, 0, false);
    if (!arch->routes[layer])
        return;
    qd_name router = qd_layer_module(arch, layer, family->experts->router);
    expect(tensors, router.text, "weight", arch->experts.count, arch->width, false);
    if (family->experts->router_bias)
        expect(tensors, router.text, family->experts->router_bias, arch->experts.count, 0, false);
}

json_t *qd_arch_tensors(const qd_arch *arch) {
    const qd_module_names *names = arch->family->modules;
    json_t *tensors = json_object();
    expect(tensors, names->embedding, "weight", arch->vocabulary, arch->width, false);
    expect(tensors, names->final_norm, "weight", arch->width, 0, false);
    expect(tensors, names->head, "weight", arch->vocabulary, arch->width, arch->tied);
    for (int32_t layer = 0; layer < arch->layers; layer++)
        expect_norms_and_router(tensors, arch, layer);
    qd_slice slice;
    for (qd_shape shape = {0}; qd_arch_next_shape(arch, &shape);)
        for (int i = 0; qd_arch_slice(&slice, arch, shape, i); i++) {
            expect(tensors, slice.module.text, "weight", slice.rows, shape.cols, false);
            if (!qd_site_is_routed(shape.site))
                expect(tensors, slice.module.text, "bias", slice.rows, 0, true);
        }
    return tensors;
}
