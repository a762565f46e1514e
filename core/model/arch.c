#include "core/model/arch.h"

#include <assert.h>

#include "core/base/json.h"
#include "core/base/memory.h"

void qd_arch_free(qd_arch *arch) {
    free(arch->tensors);
    free(arch->sublayers);
    free(arch->blocks);
    json_decref(arch->gguf_keys);
    *arch = (qd_arch){0};
}

bool qd_arch_shares_pools(const qd_arch *arch) {
    return arch->block_count < arch->layers;
}

const qd_sublayer *qd_use_of(const qd_tensor_spec *linear, int32_t use) {
    assert(use < linear->uses);
    const qd_sublayer *sublayer = linear->first_use;
    while (sublayer->linears[linear->slot] != linear || use--)
        sublayer++;
    return sublayer;
}

int32_t qd_tensor_layer(const qd_arch *arch, const char *name) {
    const char *prefix = arch->modules->layer;
    size_t length = strlen(prefix);
    return strncmp(name, prefix, length) == 0 && name[length] == '.'
               ? (int32_t)strtol(name + length + 1, NULL, 10)
               : QD_NO_LAYER;
}

int qd_draft_module(const qd_arch *arch, const char *name) {
    size_t start =
        qd_tensor_layer(arch, name) >= arch->layers ? strlen(arch->modules->layer) + 1 : 0;
    bool drafts = arch->family->drafts && (start || strncmp(name, "mtp.", strlen("mtp.")) == 0);
    return drafts ? (int)(start + strcspn(name + start, ".")) : 0;
}

/* `cols` is 0 for a vector. */
static json_t *shape_of(qd_tensor_kind kind, json_int_t rows, json_int_t cols) {
    return kind == QD_FILTER ? json_pack("[IiI]", rows, 1, cols)
           : cols            ? json_pack("[II]", rows, cols)
                             : json_pack("[I]", rows);
}

static void expect(json_t *tensors, qd_name name, json_t *shape, bool optional) {
    json_object_set_new(tensors, name.text,
                        json_pack("{s:o, s:b}", "shape", shape, "optional", optional));
}

json_t *qd_arch_tensors(const qd_arch *arch) {
    json_t *tensors = json_object();
    QD_EACH_TENSOR (spec, arch)
        for (qd_module module = {0}; qd_next_module(&module, spec);) {
            expect(tensors, qd_tensor_name(module.name.text, spec->suffix),
                   shape_of(spec->kind, module.rows, spec->shape.cols),
                   spec == arch->head && arch->tied);
            if (spec->bias.allowed)
                expect(tensors, qd_tensor_name(module.name.text, "bias"),
                       shape_of(QD_VECTOR, module.rows, 0), true);
        }
    return tensors;
}

bool qd_arch_add_end_tokens(qd_arch *arch, const json_t *config, qd_error *err) {
    json_t *given = json_object_get(config, "eos_token_id");
    for (size_t i = 0; i < QD_MAX(json_array_size(given), 1); i++) {
        json_t *id = json_is_array(given) ? json_array_get(given, i) : given;
        double token = json_is_number(id) ? json_number_value(id) : -1;
        if (token < 0 || token >= arch->vocabulary || qd_arch_ends_with(arch, (int32_t)token))
            continue;
        int place = 0;
        while (place < QD_MAX_END_TOKENS && arch->end_tokens[place] >= 0)
            place++;
        if (place == QD_MAX_END_TOKENS)
            return qd_fail(err, QD_INVALID, "eos_token_id is over the limit of %d tokens.",
                           QD_MAX_END_TOKENS);
        arch->end_tokens[place] = (int32_t)token;
    }
    return true;
}

bool qd_arch_ends_with(const qd_arch *arch, int32_t token) {
    for (int i = 0; i < QD_MAX_END_TOKENS; i++)
        if (arch->end_tokens[i] == token)
            return true;
    return false;
}
