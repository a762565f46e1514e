#include "core/checkpoint/inventory.h"

#include <fnmatch.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/checkpoint/coding.h"

#define TRUNK "model."

static bool starts(const char *name, const char *start) {
    return strncmp(name, start, strlen(start)) == 0;
}

static bool is_under(const char *name, const char *module) {
    return starts(name, module) && name[strlen(module)] == '.';
}

bool qd_name_ends(const char *name, const char *end) {
    return strlen(name) >= strlen(end) && strcmp(name + strlen(name) - strlen(end), end) == 0;
}

void qd_name_drop(char *name, const char *component) {
    char *to = name;
    for (const char *from = name; *from;)
        if ((to == name || to[-1] == '.') && starts(from, component))
            from += strlen(component);
        else
            *to++ = *from++;
    *to = '\0';
}

char *qd_name_unwrapped(const char *name) {
    static const char *const wrappers[] = {"_orig_mod.", "_fsdp_wrapped_module.",
                                           "_checkpoint_wrapped_module."};
    char *bare = qd_format("%s", name);
    for (size_t i = 0; i < QD_COUNT(wrappers); i++)
        qd_name_drop(bare, wrappers[i]);
    return bare;
}

/* A model that is saved without its head lacks the trunk's name. */
char *qd_name_plain(const qd_arch *arch, const char *name) {
    const qd_module_names *names = arch->modules;
    QD_AUTOFREE char *bare = qd_name_unwrapped(name);
    for (const struct qd_renamed_start *r = arch->wrapper ? arch->wrapper->renames : NULL;
         r && r->from; r++)
        if (starts(bare, r->from))
            return qd_format("%s%s", r->to, bare + strlen(r->from));
    char *whole = qd_format(TRUNK "%s", bare);
    if (!is_under(whole, names->embedding) && !is_under(whole, names->layer) &&
        !is_under(whole, names->final_norm) && !is_under(whole, names->head))
        memmove(whole, bare, strlen(bare) + 1);
    for (size_t i = 0; i < QD_COUNT(arch->family->renames) && is_under(whole, names->layer); i++) {
        const char *from = arch->family->renames[i].from, *at = from ? strstr(whole, from) : NULL;
        if (!at)
            continue;
        char *renamed = qd_format("%.*s%s%s", (int)(at - whole), whole, arch->family->renames[i].to,
                                  at + strlen(from));
        free(whole);
        whole = renamed;
    }
    return whole;
}

const qd_tensor_spec *qd_fused_linear(const qd_arch *arch, const char *plain_module, bool down) {
    int32_t layer = qd_tensor_layer(arch, plain_module);
    QD_EACH_LINEAR (spec, arch)
        if (spec->layer == layer && qd_is_routed(spec) && spec->ends_sublayer == down &&
            strcmp(plain_module, qd_layer_module(spec, spec->pool).text) == 0)
            return spec;
    return NULL;
}

char *qd_shape_text(const qd_tensor *tensor) {
    json_auto_t *shape = json_array();
    for (int i = 0; i < tensor->rank; i++)
        json_array_append_new(shape, json_integer(tensor->shape[i]));
    return json_dumps(shape, 0);
}

static bool matches_any(const char *name, const char *const *patterns) {
    while (*patterns && fnmatch(*patterns, name, 0) != 0)
        patterns++;
    return *patterns;
}

bool qd_name_is_buffer(const char *name) {
    static const char *const buffers[] = {"*rotary_emb.*", "*._extra_state", "*.position_ids",
                                          NULL};
    return matches_any(name, buffers);
}

/* Within the model's own modules, only buffers and the layers that draft further tokens are unused.
 * Beside them, all is but a further norm or embedding of the trunk. */
static bool is_unused(const qd_checkpoint *checkpoint, const char *name) {
    static const char *const arithmetic[] = {"*norm*", "*emb*", "ln*", "wpe", NULL};
    const qd_arch *arch = &checkpoint->weights.arch;
    const qd_module_names *names = arch->modules;
    int32_t layer = qd_tensor_layer(arch, name);
    if (qd_name_is_buffer(name))
        return true;
    if (is_under(name, names->layer))
        return layer >= arch->layers &&
               layer - arch->layers < qd_json_real(checkpoint->config, "num_nextn_predict_layers");
    size_t trunk = (size_t)(strrchr(names->layer, '.') - names->layer) + 1;
    if (is_under(name, names->head) || is_under(name, names->embedding))
        return false;
    if (strncmp(name, names->layer, trunk) != 0)
        return true;
    QD_AUTOFREE char *module = qd_format("%.*s", (int)strcspn(name + trunk, "."), name + trunk);
    return !matches_any(module, arithmetic);
}

static bool refuse_quantized(const char *name, qd_error *err) {
    return qd_fail(err, QD_INVALID,
                   "This model is already quantized, as %s shows. Upload the original, in bf16, "
                   "fp16 or fp32.",
                   name);
}

bool qd_inventory_set_aside(qd_checkpoint *checkpoint, const char *name, const qd_tensor *tensor,
                            qd_error *err) {
    static const char *const quantized[] = {"*.weight.*", "*.weight_*", "*.qweight", "*.qzeros",
                                            "*.scales",   "*.g_idx",    "*.SCB",     NULL};
    static const char *const wrapped[] = {"*.lora_*", "*.base_layer.*", NULL};
    if (is_unused(checkpoint, name))
        return qd_tensors_put(&checkpoint->unused, name, *tensor);
    if (matches_any(name, quantized))
        return refuse_quantized(name, err);
    if (matches_any(name, wrapped))
        return qd_fail(err, QD_INVALID,
                       "%s shows that the model was saved with PEFT's layers still in it. Save "
                       "the adapter with save_pretrained, or the model after merge_and_unload.",
                       name);
    if (tensor->rank == 3 && strstr(name, ".experts."))
        return qd_fail(err, QD_INVALID,
                       "%s holds all its experts fused in one tensor, in a form that quantd does "
                       "not know. Save the model with a tensor for each.",
                       name);
    return qd_fail(err, QD_INVALID,
                   "The tensor %s has no place in the model that config.json describes. Check "
                   "that the config and the weights belong together.",
                   name);
}

static bool keep(qd_checkpoint *checkpoint, const char *name, qd_tensor tensor, qd_error *err) {
    qd_type type;
    if (!qd_tensor_type(&tensor, &type))
        return qd_dtype_size(tensor.dtype) == 1
                   ? refuse_quantized(name, err)
                   : qd_fail(err, QD_INVALID, "%s is %s. Upload weights in bf16, fp16 or fp32.",
                             name, tensor.dtype);
    const qd_tensor *earlier = qd_tensors_find(&checkpoint->tensors, name);
    if (earlier && !qd_tensors_equal(earlier, &tensor))
        return qd_fail(err, QD_INVALID,
                       "%s is stored twice, under two spellings and with other values. Save the "
                       "model again.",
                       name);
    return qd_tensors_put(&checkpoint->tensors, name, tensor);
}

/* The linear that a tensor of fused experts holds, or NULL for any other tensor. */
static const qd_tensor_spec *held_linear(const qd_arch *arch, const char *name,
                                         const qd_tensor *tensor) {
    bool down = qd_name_ends(name, ".down_proj");
    if (tensor->rank != 3 || !(down || qd_name_ends(name, ".gate_up_proj")))
        return NULL;
    QD_AUTOFREE char *module = qd_format("%.*s", (int)(strrchr(name, '.') - name), name);
    const qd_tensor_spec *spec = qd_fused_linear(arch, module, down);
    bool fits = spec && tensor->shape[0] == spec->shape.experts &&
                tensor->shape[1] == spec->shape.rows / spec->shape.experts &&
                tensor->shape[2] == spec->shape.cols;
    return fits ? spec : NULL;
}

static bool sort_tensor(qd_checkpoint *checkpoint, const char *name, const qd_tensor *tensor,
                        const json_t *expected, qd_error *err) {
    const qd_arch *arch = &checkpoint->weights.arch;
    if (json_object_get(expected, name))
        return keep(checkpoint, name, *tensor, err);
    if (arch->family->dropped && is_under(name, arch->modules->layer) &&
        fnmatch(arch->family->dropped, name, 0) == 0)
        return true;
    const qd_tensor_spec *spec = held_linear(arch, name, tensor);
    if (!spec)
        return qd_inventory_set_aside(checkpoint, name, tensor, err);
    size_t row_size = tensor->size / (size_t)spec->shape.rows;
    for (qd_module module = {0}; qd_next_module(&module, spec);) {
        qd_name own = qd_tensor_name(module.name.text, "weight");
        qd_tensor part = {.dtype = tensor->dtype,
                          .rank = 2,
                          .shape = {module.rows, spec->shape.cols},
                          .bytes = (const char *)tensor->bytes + (size_t)module.first * row_size,
                          .size = (size_t)module.rows * row_size};
        if (!keep(checkpoint, own.text, part, err))
            return false;
    }
    return true;
}

/* What a wrapper such as DDP put in front of every name, as the final norm shows. It is empty
 * unless there is just one candidate. */
static char *wrapper_prefix(const qd_checkpoint *checkpoint) {
    const qd_tensors *stored = &checkpoint->stored;
    qd_name norm = qd_spec_name(checkpoint->weights.arch.final_norm);
    char *prefix = qd_format("%s", "");
    int found = 0;
    for (const qd_tensor *t = stored->items; t && t < stored->items + stored->count; t++) {
        QD_AUTOFREE char *name = qd_name_plain(&checkpoint->weights.arch, t->name);
        if (!qd_name_ends(name, norm.text))
            continue;
        int size = (int)(strlen(name) - strlen(norm.text));
        if (size && name[size - 1] != '.')
            continue;
        free(prefix);
        prefix = qd_format("%.*s", found++ ? 0 : size, name);
    }
    return prefix;
}

/* Savers keep either of two tied tensors, or both. */
static void settle_head(qd_checkpoint *checkpoint) {
    qd_arch *arch = &checkpoint->weights.arch;
    qd_tensors *tensors = &checkpoint->tensors;
    qd_name head = qd_spec_name(arch->head);
    qd_name embedding = qd_spec_name(arch->embedding);
    if (!arch->tied || !qd_tensors_find(tensors, head.text))
        return;
    bool alone = !qd_tensors_find(tensors, embedding.text);
    if (alone)
        qd_tensors_put(tensors, embedding.text, *qd_tensors_find(tensors, head.text));
    arch->tied = alone || qd_checkpoint_is_tied(checkpoint);
    if (arch->tied)
        qd_tensors_remove(tensors, head.text);
    else
        json_array_append_new(
            checkpoint->warnings,
            json_sprintf("config.json sets %s, but %s differs from the embedding. "
                         "That head is used, and the artifact is not tied.",
                         arch->family->keys->tied, head.text));
}

static bool check_against(const qd_tensors *tensors, json_t *expected, qd_error *err) {
    const char *name;
    json_t *entry;
    json_object_foreach (expected, name, entry)
        if (!qd_json_flag(entry, "optional") && !qd_tensors_find(tensors, name))
            return qd_fail(err, QD_INVALID,
                           "The tensor %s is missing. Check that the config and the weights belong "
                           "together, and that every shard was saved.",
                           name);
    for (const qd_tensor *t = tensors->items; t && t < tensors->items + tensors->count; t++) {
        QD_AUTOFREE char *is = qd_shape_text(t);
        QD_AUTOFREE char *wanted =
            json_dumps(json_object_get(json_object_get(expected, t->name), "shape"), 0);
        if (strcmp(is, wanted) != 0)
            return qd_fail(err, QD_INVALID,
                           "%s has the shape %s, but config.json describes %s. Check that the "
                           "config and the weights belong together.",
                           t->name, is, wanted);
    }
    return true;
}

/* Adds the weight of a module whose parts have been gathered, in the type of the other tensors. */
static bool keep_coded(qd_checkpoint *checkpoint, const qd_tensors *parts, const char *module,
                       const json_t *expected, qd_type type, qd_error *err) {
    QD_AUTOFREE char *name = qd_format("%s.weight", module);
    json_int_t rows, cols;
    bool unused = is_unused(checkpoint, name);
    if (unused ? !qd_coded_shape(parts, module, &rows, &cols)
               : json_unpack(json_object_get(expected, name), "{s:[II]}", "shape", &rows, &cols))
        return refuse_quantized(module, err);
    qd_tensor weight = {.dtype = qd_type_name(type),
                        .rank = 2,
                        .shape = {rows, cols},
                        .size = (size_t)(rows * cols * qd_type_size(type))};
    qd_coding *coding = qd_coding_new(parts, module, weight.shape, checkpoint->quantization, err);
    if (!coding)
        return false;
    coding->next = checkpoint->codings;
    weight.coding = checkpoint->codings = coding;
    return unused ? qd_tensors_put(&checkpoint->unused, name, weight) != NULL
                  : keep(checkpoint, name, weight, err);
}

static bool keep_all_coded(qd_checkpoint *checkpoint, const qd_tensors *parts,
                           const json_t *expected, qd_error *err) {
    json_auto_t *modules = json_object();
    qd_type type = qd_tensors_type(&checkpoint->tensors);
    for (const qd_tensor *t = parts->items; t && t < parts->items + parts->count; t++) {
        QD_AUTOFREE char *module = qd_coded_module(t->name, t);
        if (!starts(t->name + strlen(module), ".weight") || json_object_get(modules, module))
            continue;
        json_object_set_new_nocheck(modules, module, json_true());
        if (!keep_coded(checkpoint, parts, module, expected, type, err))
            return false;
    }
    if (json_object_size(modules))
        json_array_append_new(
            checkpoint->warnings,
            json_sprintf("This model is already quantized. Its weights are decoded to %s, and the "
                         "evaluation measures only what is lost beyond that.",
                         qd_type_torch_name(type)));
    return true;
}

static bool check_twin(const qd_checkpoint *checkpoint, qd_error *err) {
    const qd_wrapper *wrapper = checkpoint->weights.arch.wrapper;
    const qd_tensors *unused = &checkpoint->unused;
    for (size_t i = 0; wrapper && wrapper->twin.from && i < unused->count; i++) {
        const qd_tensor *t = &unused->items[i];
        if (!starts(t->name, wrapper->twin.from))
            continue;
        QD_AUTOFREE char *name =
            qd_format("%s%s", wrapper->twin.to, t->name + strlen(wrapper->twin.from));
        const qd_tensor *own = qd_tensors_find(&checkpoint->tensors, name);
        if (own && !qd_tensors_equal(own, t))
            return qd_fail(err, QD_INVALID,
                           "%s differs from %s. quantd, like vLLM, runs the context and the canvas "
                           "through one set of weights.",
                           t->name, name);
    }
    return true;
}

bool qd_inventory_take(qd_checkpoint *checkpoint, qd_error *err) {
    const qd_arch *arch = &checkpoint->weights.arch;
    const qd_tensors *stored = &checkpoint->stored;
    json_auto_t *expected = qd_arch_tensors(arch);
    QD_AUTOFREE char *prefix = wrapper_prefix(checkpoint);
    qd_tensors parts = {0}; /* of quantized weights */
    bool ok = true;
    for (const qd_tensor *t = stored->items; ok && t && t < stored->items + stored->count; t++) {
        QD_AUTOFREE char *bare = qd_name_unwrapped(t->name);
        QD_AUTOFREE char *name =
            qd_name_plain(arch, bare + (starts(bare, prefix) ? strlen(prefix) : 0));
        QD_AUTOFREE char *module = checkpoint->quantization ? qd_coded_module(name, t) : NULL;
        if (module)
            qd_tensors_put(&parts, name, *t);
        else
            ok = sort_tensor(checkpoint, name, t, expected, err);
    }
    ok = ok && keep_all_coded(checkpoint, &parts, expected, err);
    qd_tensors_close(&parts);
    if (!ok)
        return false;
    settle_head(checkpoint);
    return check_against(&checkpoint->tensors, expected, err) && check_twin(checkpoint, err);
}
