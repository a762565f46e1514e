#include "core/model/builder.h"

#include <assert.h>
#include <stdarg.h>

#include "core/base/json.h"
#include "core/base/memory.h"

/* The tables are allocated once, so that rows can point at each other. */
enum { LAYER_TENSORS = 28, LAYER_SUBLAYERS = 4, OUTER_TENSORS = 12, MAX_VOCABULARY = 1 << 21 };

double qd_read_real(qd_builder *b, const char *key, double low, double high, double absent) {
    json_t *given = json_object_get(b->config, key);
    double value = !given || json_is_null(given) ? absent
                   : json_is_number(given)       ? json_number_value(given)
                                                 : NAN;
    if (value == absent || (value >= low && value <= high))
        return value;
    QD_REFUSE(b, "config.json must give %s, from %.10g to %.10g.", key, low, high);
    return high;
}

int32_t qd_read_size(qd_builder *b, const char *key, double high, double absent) {
    return (int32_t)qd_read_real(b, key, 1, high, absent);
}

void qd_add_gguf_keys(qd_builder *b, const char *format, ...) {
    va_list values;
    va_start(values, format);
    json_object_update_new(b->arch->gguf_keys, json_vpack_ex(NULL, 0, format, values));
    va_end(values);
}

int32_t qd_add_carried(qd_builder *b, int64_t width) {
    int32_t first = b->arch->state_width;
    if (first + width > 2 * (int64_t)QD_MAX_WIDTH)
        QD_REFUSE(b, "config.json has each token carry more than the limit of %d values.",
                  2 * QD_MAX_WIDTH);
    else
        b->arch->state_width += (int32_t)width;
    return first;
}

qd_tensor_spec *qd_add_tensor(qd_builder *b, qd_tensor_spec spec) {
    qd_arch *arch = b->arch;
    assert(arch->tensor_count < arch->layers * LAYER_TENSORS + OUTER_TENSORS);
    spec.index = arch->tensor_count++;
    spec.layer = b->layer;
    spec.prefix = arch->modules->layer;
    spec.suffix = spec.suffix ? spec.suffix : "weight";
    spec.shape.experts = QD_MAX(spec.shape.experts, 1);
    if (spec.shape.rows)
        spec.parts[0].rows = spec.shape.rows;
    int64_t rows = 0;
    for (qd_part *part = spec.parts; part < spec.parts + QD_MAX_PARTS && part->names.module;
         part++, spec.part_count++) {
        part->first = rows;
        rows += part->rows;
    }
    spec.shape.rows = rows * spec.shape.experts;
    arch->tensors[spec.index] = spec;
    return &arch->tensors[spec.index];
}

const qd_tensor_spec *qd_add_norm(qd_builder *b, qd_tensor_kind kind, qd_names names,
                                  int64_t size) {
    qd_tensor_spec norm = {
        .kind = kind, .shape.rows = size, .parts = {{.names = names}}, .offset = b->norm_offset};
    return names.module ? qd_add_tensor(b, norm) : NULL;
}

qd_tensor_spec *qd_add_vector(qd_builder *b, qd_names names, const char *suffix, int64_t size) {
    return qd_add_tensor(b, (qd_tensor_spec){.kind = QD_VECTOR,
                                             .suffix = suffix,
                                             .shape.rows = size,
                                             .parts = {{.names = names}}});
}

qd_sublayer *qd_add_sublayer(qd_builder *b, const struct qd_sublayer_type *type,
                             qd_residual_config residual) {
    qd_arch *arch = b->arch;
    assert(arch->sublayer_count < arch->layers * LAYER_SUBLAYERS);
    qd_sublayer *sublayer = &arch->sublayers[arch->sublayer_count++];
    *sublayer = (qd_sublayer){
        .type = type, .layer = b->layer, .residual_factor = residual.factor ? residual.factor : 1};
    sublayer->norm = qd_add_norm(b, QD_NORM, residual.norm, arch->width);
    sublayer->post_norm = qd_add_norm(b, QD_NORM, residual.post_norm, arch->width);
    return sublayer;
}

qd_tensor_spec *qd_add_linear(qd_builder *b, qd_sublayer *sublayer, int32_t slot,
                              qd_tensor_spec linear) {
    linear.kind = QD_LINEAR;
    linear.slot = slot;
    linear.uses = 1;
    linear.first_use = linear.last_use = sublayer;
    if (linear.reads == QD_READS_STATE && !linear.norm)
        linear.norm = sublayer->norm;
    if (linear.ends_sublayer && !sublayer->post_norm && !qd_is_routed(&linear))
        linear.residual_factor = sublayer->residual_factor;
    qd_tensor_spec *added = qd_add_tensor(b, linear);
    sublayer->linears[slot] = added;
    return added;
}

void qd_share_linear(qd_builder *b, qd_sublayer *sublayer, const qd_tensor_spec *linear) {
    qd_tensor_spec *own = &b->arch->tensors[linear->index];
    own->uses++;
    own->last_use = sublayer;
    sublayer->linears[linear->slot] = linear;
}

static qd_mask read_mask(qd_builder *b) {
    qd_blocking usual = b->arch->family->blocking;
    if (!usual.length)
        return (qd_mask){.causal = qd_is_autoregressive(b->arch)};
    const char *key = qd_block_length_key(b->config);
    return (qd_mask){.causal = true,
                     .block = key ? qd_read_size(b, key, QD_MAX_BLOCK_LENGTH, QD_REQUIRED)
                                  : usual.length,
                     .from_end = usual.from_prompt,
                     .last_only = usual.causal_context};
}

static void read_sizes(qd_builder *b) {
    qd_arch *arch = b->arch;
    const qd_config_keys *keys = arch->family->keys;
    arch->layers = qd_read_size(b, keys->layers, QD_MAX_LAYERS, QD_REQUIRED);
    arch->width = qd_read_size(b, keys->width, QD_MAX_WIDTH, QD_REQUIRED);
    arch->heads = qd_read_size(b, keys->heads, QD_MAX_FACTOR, QD_REQUIRED);
    arch->kv_heads = qd_read_size(b, keys->kv_heads, arch->heads, arch->heads);
    int32_t even_share = arch->width / arch->heads;
    arch->head_dim = qd_read_size(b, "head_dim", QD_MAX_HEAD_DIM, even_share);
    arch->vocabulary = qd_read_size(b, keys->vocabulary, MAX_VOCABULARY, QD_REQUIRED);
    arch->context = qd_read_size(b, keys->context, QD_MAX_CONTEXT, QD_REQUIRED);
    if (arch->heads % arch->kv_heads)
        QD_REFUSE(b, "In config.json, %s must divide %s.", keys->kv_heads, keys->heads);
    if (!arch->head_dim || arch->head_dim % 2 || arch->head_dim > QD_MAX_HEAD_DIM)
        QD_REFUSE(b, "config.json gives heads of %d values. quantd takes even sizes up to %d.",
                  arch->head_dim, QD_MAX_HEAD_DIM);
    arch->state_width = arch->width;
    arch->epsilon = (float)qd_read_real(b, "rms_norm_eps", 1e-30, 1, 1e-6);
    arch->tied = qd_json_flag(b->config, keys->tied);
    arch->mask = read_mask(b);
    arch->mask_token = qd_is_autoregressive(arch)
                           ? -1
                           : (int32_t)qd_read_real(b, "mask_token_id", 0, arch->vocabulary - 1, -1);
}

static const qd_tensor_spec *add_table(qd_builder *b, qd_tensor_kind kind, qd_names names) {
    return qd_add_tensor(
        b, (qd_tensor_spec){.kind = kind,
                            .shape = {.rows = b->arch->vocabulary, .cols = b->arch->width},
                            .parts = {{.names = names}},
                            .norm = kind == QD_HEAD ? b->arch->final_norm : NULL});
}

/* A layer starts a block, unless it uses a linear of an earlier layer. */
static void add_layer(qd_builder *b) {
    qd_arch *arch = b->arch;
    const qd_sublayer *first = arch->sublayers + arch->sublayer_count;
    const qd_tensor_spec *first_tensor = arch->tensors + arch->tensor_count;
    arch->family->describe_layer(b);
    bool shares = false;
    for (qd_sublayer *s = (qd_sublayer *)first; s < arch->sublayers + arch->sublayer_count; s++) {
        for (int32_t slot = 0; slot < QD_MAX_LINEARS; slot++)
            shares |= s->linears[slot] && s->linears[slot]->layer < b->layer;
        s->cache_first = arch->cache_width;
        arch->cache_width += s->cache_width;
        s->memory_first = arch->memory_width;
        arch->memory_width += s->memory_width;
        if (s->saves_input)
            arch->state_width = 2 * arch->width;
    }
    if (!shares)
        arch->blocks[arch->block_count++] =
            (qd_block_spec){.first_layer = b->layer, .sublayers = first, .tensors = first_tensor};
    qd_block_spec *block = &arch->blocks[arch->block_count - 1];
    block->layer_count++;
    block->sublayer_count = (int32_t)(arch->sublayers + arch->sublayer_count - block->sublayers);
    block->tensor_count = (int32_t)(arch->tensors + arch->tensor_count - block->tensors);
}

static void build_tables(qd_builder *b) {
    qd_arch *arch = b->arch;
    const qd_module_names *names = arch->modules;
    arch->tensors = QD_NEW(qd_tensor_spec, arch->layers * LAYER_TENSORS + OUTER_TENSORS);
    arch->sublayers = QD_NEW(qd_sublayer, arch->layers * LAYER_SUBLAYERS);
    arch->blocks = QD_NEW(qd_block_spec, arch->layers);
    arch->gguf_keys = json_object();
    arch->family->describe(b);
    arch->embedding = add_table(b, QD_EMBEDDING, (qd_names){names->embedding, "token_embd"});
    for (b->layer = 0; b->ok && b->layer < arch->layers; b->layer++)
        add_layer(b);
    b->layer = QD_NO_LAYER;
    arch->final_norm =
        qd_add_norm(b, QD_NORM, (qd_names){names->final_norm, "output_norm"}, arch->width);
    arch->head = add_table(b, QD_HEAD, (qd_names){names->head, "output"});
}

bool qd_arch_parse(qd_arch *arch, const json_t *config, qd_error *err) {
    json_auto_t *text = qd_text_config(config);
    const qd_family *family = qd_family_of(text, err);
    *arch = (qd_arch){family, qd_wrapper_of(config), .embedding_scale = 1, .logit_scale = 1};
    if (!family)
        return false;
    arch->modules = arch->wrapper ? arch->wrapper->modules : family->modules;
    json_auto_t *complete = qd_family_complete(family, text);
    qd_builder b = {.arch = arch, .config = complete, .layer = QD_NO_LAYER, .err = err, .ok = true};
    read_sizes(&b);
    if (b.ok)
        build_tables(&b);
    memset(arch->end_tokens, -1, sizeof arch->end_tokens);
    if (b.ok && qd_arch_add_end_tokens(arch, text, err))
        return true;
    qd_arch_free(arch);
    return false;
}
