/* Fits an adapter to a base model. For a module M, an adapter may have these tensors.
 *
 *   M.lora_A.weight, M.lora_B.weight        rank x in and out x rank, whose product is added
 *   M.lora_embedding_A, M.lora_embedding_B  the same for an embedding, transposed
 *   M.lora_B.bias                           added to M's bias
 *   M.lora_magnitude_vector                 DoRA's lengths
 *   M.token_adapter.trainable_tokens_delta  new rows
 *   M.weight, M.bias                        new tensors; "base_layer" may stand before the last
 * word
 *
 * The new tensors are loaded first, and the rest is merged into them. */
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/checkpoint/adapter.h"
#include "core/checkpoint/inventory.h"
#include "core/checkpoint/merge.h"

#define NEW_ROWS ".token_adapter.trainable_tokens_delta"
#define OTHER_BASE "Check that this is the base model that it was trained on."

typedef struct {
    qd_adapter *adapter;
    qd_checkpoint *base;
    qd_arch *arch;
    qd_name embedding, head; /* their weights */
    json_t *taken;           /* the names of the adapter's tensors that have found their place */
    qd_error *err;
} fitting;

static bool is(const char *name, const qd_name *other) {
    return strcmp(name, other->text) == 0;
}

/* The adapter's tensor MODULE.SUFFIX, or NULL. */
static const qd_tensor *take(const fitting *f, const char *module, const char *suffix) {
    QD_AUTOFREE char *name = qd_format("%s%s", module, suffix);
    json_object_set_new(f->taken, name, json_true());
    return qd_tensors_find(&f->adapter->tensors, name);
}

/* The base's name for a tensor, which the caller frees. */
static char *base_name(const fitting *f, const char *module, const char *suffix) {
    static const char *const wrappers[] = {"base_layer.", "token_adapter.", "original_module.",
                                           "modules_to_save."};
    QD_AUTOFREE char *name = qd_format("%s%s", module, suffix);
    for (size_t i = 0; i < QD_COUNT(wrappers); i++)
        qd_name_drop(name, wrappers[i]);
    return qd_name_plain(f->arch, name);
}

/* A tied head is the embedding. */
static qd_tensor *find(const fitting *f, const char *name) {
    return (qd_tensor *)qd_tensors_find(
        &f->base->tensors, f->arch->tied && is(name, &f->head) ? f->embedding.text : name);
}

static bool refuse_shape(const fitting *f, const qd_tensor *tensor, const qd_tensor *target) {
    QD_AUTOFREE char *is = qd_shape_text(tensor);
    QD_AUTOFREE char *other = qd_shape_text(target);
    return qd_fail(f->err, QD_INVALID,
                   "The adapter's %s has the shape %s, which does not fit %s, of %s. " OTHER_BASE,
                   tensor->name, is, target->name, other);
}

static bool refuse_absent(const fitting *f, const char *name) {
    if (qd_tensors_find(&f->base->unused, name))
        return qd_fail(f->err, QD_INVALID,
                       "The adapter changes %s, which quantd only carries over. Merge it with "
                       "PEFT's merge_and_unload first.",
                       name);
    return qd_fail(f->err, QD_INVALID, "The adapter changes %s, which the model lacks. " OTHER_BASE,
                   name);
}

/* From here on the target is made as it is read, out of `start`. */
static void begin_merge(qd_adapter *adapter, qd_tensor *target, qd_tensor start) {
    adapter->merges = qd_grow(adapter->merges, &adapter->merge_capacity, adapter->merge_count + 1,
                              sizeof(qd_merge *));
    target->merge = adapter->merges[adapter->merge_count++] = QD_NEW(qd_merge, 1);
    target->merge->start = start;
    target->bytes = NULL;
}

/* The embedding and the head may get another number of rows. */
static bool replace(const fitting *f, const char *name, const qd_tensor *tensor) {
    qd_tensor *target = find(f, name);
    if (!target)
        return qd_inventory_set_aside(f->base, name, tensor, f->err) || refuse_absent(f, name);
    bool resizable = is(name, &f->embedding) || is(name, &f->head);
    if (tensor->rank != target->rank || (!resizable && tensor->shape[0] != target->shape[0]) ||
        (tensor->rank > 1 && tensor->shape[1] != target->shape[1]))
        return refuse_shape(f, tensor, target);
    target->shape[0] = tensor->shape[0];
    target->size = tensor->size / qd_dtype_size(tensor->dtype) * qd_dtype_size(target->dtype);
    target->bytes = tensor->bytes;
    target->merge = NULL;
    target->coding = NULL;
    if (strcmp(tensor->dtype, target->dtype) != 0)
        begin_merge(f->adapter, target, *tensor);
    return true;
}

/* Whether the tensor is of a module that PEFT copied in order to train it. */
static bool is_copy(const fitting *f, const char *name) {
    if (strstr(name, ".original_module.") || strstr(name, ".base_layer."))
        return false;
    const char *dot = strrchr(name, '.');
    QD_AUTOFREE char *module = qd_format("%.*s", dot ? (int)(dot - name) : 0, name);
    QD_AUTOFREE char *plain = base_name(f, name, "");
    return (!is(plain, &f->embedding) && !is(plain, &f->head)) ||
           qd_name_ends(module, ".modules_to_save") ||
           qd_lora_lists(f->adapter->config, "modules_to_save", module);
}

/* A trained copy of one of two tied modules leaves the other with the table that they shared. */
static void untie(const fitting *f) {
    qd_tensor *head = qd_tensors_put(&f->base->tensors, f->head.text, *find(f, f->embedding.text));
    if (head->merge)
        begin_merge(f->adapter, head, head->merge->start);
    f->arch->tied = false;
}

static bool load_tensors(const fitting *f, bool copies) {
    const qd_tensors *tensors = &f->adapter->tensors;
    for (const qd_tensor *t = tensors->items; t && t < tensors->items + tensors->count; t++) {
        if (strstr(t->name, ".lora_") || qd_name_ends(t->name, NEW_ROWS) ||
            is_copy(f, t->name) != copies)
            continue;
        QD_AUTOFREE char *name = base_name(f, t->name, "");
        if (copies && f->arch->tied && (is(name, &f->embedding) || is(name, &f->head)) &&
            !qd_json_flag(f->adapter->config, "ensure_weight_tying"))
            untie(f);
        if (!replace(f, name, take(f, t->name, "")))
            return false;
    }
    return true;
}

static bool check_vocabulary(const fitting *f) {
    int64_t rows = find(f, f->embedding.text)->shape[0], scores = find(f, f->head.text)->shape[0];
    return rows == scores ||
           qd_fail(f->err, QD_INVALID,
                   "With the adapter the embedding has %ld rows and the head has %ld. Save it "
                   "with both, by save_embedding_layers=True.",
                   rows, scores);
}

/* Takes the update's `places`, even if it fails. */
static bool add_update(const fitting *f, qd_tensor *target, qd_update update) {
    if (!target->merge)
        begin_merge(f->adapter, target, *target);
    qd_merge *merge = target->merge;
    if (merge->count < (int)QD_COUNT(merge->updates) && !(update.by_column && merge->count)) {
        merge->updates[merge->count++] = update;
        return true;
    }
    free(update.places);
    return qd_fail(f->err, QD_INVALID, "The adapter changes %s too many times. Save it again.",
                   target->name);
}

static bool check_rank(const fitting *f, const char *module, int64_t found, int64_t experts) {
    int64_t rank = qd_lora_rank(f->adapter->rules, module);
    return found == rank * experts ||
           qd_fail(f->err, QD_INVALID,
                   QD_ADAPTER_CONFIG " gives %s the rank %ld, but its tensors have %g. Check that "
                                     "the two files belong together.",
                   module, rank, (double)found / (double)experts);
}

/* Expert e has the rows of A from e * rank on, and column k * experts + e of B for each k. */
static bool add_to_experts(const fitting *f, const char *module, const char *plain,
                           const qd_tensor *a, const qd_tensor *b) {
    bool down = a->shape[1] == f->arch->experts.ffn && b->shape[0] == f->arch->width;
    const qd_tensor_spec *spec = qd_fused_linear(f->arch, plain, down);
    qd_shape shape = spec->shape;
    int64_t height = shape.rows / shape.experts, rank = a->shape[0] / shape.experts;
    QD_AUTOFREE char *parameter = qd_format("%s.%s", module, down ? "down_proj" : "gate_up_proj");
    qd_name_drop(parameter, "base_layer.");
    if (a->shape[1] != shape.cols || b->shape[0] != height)
        return qd_fail(f->err, QD_INVALID,
                       "The adapter's %s does not fit the experts. " OTHER_BASE
                       " If so, merge it with the version of PEFT that saved it.",
                       a->name);
    bool ok = check_rank(f, parameter, a->shape[0], shape.experts);
    float scale = qd_lora_scale(f->adapter->rules, parameter);
    for (qd_module own = {0}; ok && qd_next_module(&own, spec);) {
        int64_t expert = own.expert, top = own.first % height;
        ok = add_update(
            f, find(f, qd_tensor_name(own.name.text, "weight").text),
            (qd_update){.left = {b, top * b->shape[1] + expert, b->shape[1], shape.experts},
                        .right = {a, expert * rank * shape.cols, shape.cols, 1},
                        .rank = rank,
                        .scale = scale,
                        .rounded = true});
    }
    return ok;
}

static bool add_to_bias(const fitting *f, const char *module, float scale) {
    const qd_tensor *bias = take(f, module, ".lora_B.bias");
    if (!bias)
        return true;
    QD_AUTOFREE char *name = base_name(f, module, ".bias");
    qd_tensor *target = find(f, name);
    if (!target)
        return qd_fail(f->err, QD_INVALID,
                       "The adapter's lora_bias cannot be merged, since the model has no %s.",
                       name);
    if (bias->rank != 1 || bias->shape[0] != target->shape[0])
        return refuse_shape(f, bias, target);
    return add_update(f, target,
                      (qd_update){.right = {bias, .across = 1}, .rank = 1, .scale = scale});
}

static bool take_lengths(const fitting *f, const char *module, const qd_tensor *target,
                         qd_update *update) {
    if (!qd_json_flag(f->adapter->config, "use_dora"))
        return true;
    const qd_tensor *lengths = update->lengths = take(f, module, ".lora_magnitude_vector");
    if (!lengths)
        return qd_fail(f->err, QD_INVALID,
                       "The adapter sets use_dora, but has no %s.lora_magnitude_vector. Save it "
                       "again.",
                       module);
    return (lengths->rank == 1 && lengths->shape[0] == target->shape[update->by_column]) ||
           refuse_shape(f, lengths, target);
}

static bool add_to_weight(const fitting *f, const char *module, const qd_tensor *a,
                          const qd_tensor *b, bool embedding) {
    const json_t *config = f->adapter->config;
    QD_AUTOFREE char *name = base_name(f, module, ".weight");
    qd_tensor *target = find(f, name);
    if (!target)
        return refuse_absent(f, name);
    if (target->rank != 2 || a->shape[1] != target->shape[!embedding])
        return refuse_shape(f, a, target);
    if (b->shape[0] != target->shape[embedding])
        return refuse_shape(f, b, target);
    bool shared = f->arch->tied && is(target->name, &f->embedding);
    bool tied_too = shared && qd_json_flag(config, "ensure_weight_tying");
    if (tied_too && !embedding && target->merge && target->merge->count)
        return true; /* it is the embedding's update again, which PEFT's merge adds twice */
    QD_AUTOFREE char *parameter = qd_format("%s.weight", module);
    bool as_parameter = qd_lora_lists(config, "target_parameters", parameter);
    if (!as_parameter && !tied_too && !qd_lora_targets(f->adapter->rules, module))
        return qd_fail(f->err, QD_INVALID,
                       "The adapter has tensors for %s, which its target_modules leave out. Check "
                       "that its two files belong together.",
                       module);
    if (shared && !tied_too)
        json_array_append_new(
            f->base->warnings,
            json_sprintf("The embedding and the head are tied, so the adapter's update of %s "
                         "changes both, as in PEFT's merge.",
                         module));
    const char *key = as_parameter ? parameter : module;
    int64_t rank = a->shape[0];
    bool dora = qd_json_flag(config, "use_dora");
    qd_update update = {.left = embedding ? (qd_lora_factor){a, 0, 1, a->shape[1]}
                                          : (qd_lora_factor){b, 0, rank, 1},
                        .right = embedding ? (qd_lora_factor){b, 0, 1, rank}
                                           : (qd_lora_factor){a, 0, a->shape[1], 1},
                        .rank = rank,
                        .scale = qd_lora_scale(f->adapter->rules, key),
                        .rounded = (embedding || as_parameter) && !dora,
                        .by_column = embedding && dora};
    return check_rank(f, key, rank, 1) && take_lengths(f, module, target, &update) &&
           add_update(f, target, update) && add_to_bias(f, module, update.scale);
}

static bool add_factors(const fitting *f, const char *module, bool embedding) {
    const qd_tensor *a = take(f, module, embedding ? ".lora_embedding_A" : ".lora_A.weight");
    const qd_tensor *b = take(f, module, embedding ? ".lora_embedding_B" : ".lora_B.weight");
    if (!b || a->rank != 2 || b->rank != 2 || a->shape[0] != b->shape[1])
        return qd_fail(f->err, QD_INVALID,
                       "The adapter's %s has no second factor that fits it. Save it again.",
                       a->name);
    QD_AUTOFREE char *plain = base_name(f, module, ".weight");
    *strrchr(plain, '.') = '\0';
    return qd_fused_linear(f->arch, plain, false) ? add_to_experts(f, module, plain, a, b)
                                                  : add_to_weight(f, module, a, b, embedding);
}

static bool add_linear(const fitting *f, const char *module) {
    return add_factors(f, module, false);
}

static bool add_embedding(const fitting *f, const char *module) {
    return add_factors(f, module, true);
}

/* The config lists the tokens, or has a list for each module. */
static bool add_new_rows(const fitting *f, const char *module) {
    const qd_tensor *rows = take(f, module, NEW_ROWS);
    json_t *given = json_object_get(f->adapter->config, "trainable_token_indices");
    json_t *tokens = given, *list;
    const char *key;
    json_object_foreach (given, key, list)
        tokens = qd_name_ends(module, key) ? list : tokens;
    QD_AUTOFREE char *name = base_name(f, module, ".weight");
    qd_tensor *target = find(f, name);
    if (!target)
        return refuse_absent(f, name);
    if (rows->rank != 2 || target->rank != 2 || rows->shape[1] != target->shape[1] ||
        rows->shape[0] != (int64_t)json_array_size(tokens))
        return refuse_shape(f, rows, target);
    int32_t *places = QD_NEW(int32_t, target->shape[0]);
    memset(places, -1, (size_t)target->shape[0] * sizeof *places);
    for (int32_t i = 0; i < rows->shape[0]; i++) {
        const json_t *token = json_array_get(tokens, (size_t)i);
        json_int_t row = json_is_integer(token) ? json_integer_value(token) : -1;
        if (row < 0 || row >= target->shape[0]) {
            free(places);
            return qd_fail(f->err, QD_INVALID,
                           "The adapter's trainable_token_indices go beyond the %ld rows of %s. "
                           "Save it with save_embedding_layers=True.",
                           target->shape[0], name);
        }
        places[row] = i;
    }
    return add_update(f, target, (qd_update){.new_rows = rows, .places = places});
}

/* For each module that has a tensor with this suffix. */
static bool add_all(const fitting *f, const char *suffix,
                    bool (*add)(const fitting *, const char *module)) {
    const qd_tensors *tensors = &f->adapter->tensors;
    for (const qd_tensor *t = tensors->items; t && t < tensors->items + tensors->count; t++) {
        if (!qd_name_ends(t->name, suffix))
            continue;
        QD_AUTOFREE char *module =
            qd_format("%.*s", (int)(strlen(t->name) - strlen(suffix)), t->name);
        if (!add(f, module))
            return false;
    }
    return true;
}

static bool check_all_taken(const fitting *f) {
    const qd_tensors *tensors = &f->adapter->tensors;
    for (const qd_tensor *t = tensors->items; t && t < tensors->items + tensors->count; t++)
        if (!json_object_get(f->taken, t->name))
            return qd_fail(f->err, QD_INVALID,
                           "The adapter's %s is no part of the LoRA that " QD_ADAPTER_CONFIG
                           " describes. Merge it with the tool that made it.",
                           t->name);
    return true;
}

bool qd_adapter_apply(qd_adapter *adapter, qd_checkpoint *base, qd_error *err) {
    json_auto_t *taken = json_object();
    fitting f = {.adapter = adapter,
                 .base = base,
                 .arch = &base->weights.arch,
                 .embedding = qd_spec_name(base->weights.arch.embedding),
                 .head = qd_spec_name(base->weights.arch.head),
                 .taken = taken,
                 .err = err};
    return load_tensors(&f, false) && load_tensors(&f, true) && check_vocabulary(&f) &&
           add_all(&f, ".lora_embedding_A", add_embedding) && add_all(&f, NEW_ROWS, add_new_rows) &&
           add_all(&f, ".lora_A.weight", add_linear) && check_all_taken(&f);
}
