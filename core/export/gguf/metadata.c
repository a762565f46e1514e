#include "core/export/gguf/metadata.h"

#include "core/base/memory.h"

/* A custom scaling is the tensor rope_freqs instead. */
static void describe_rope(json_t *keys, const qd_rope_spec *rope) {
    float own_gain = 1; /* what llama.cpp applies unasked */
    json_object_set_new(keys, "rope.dimension_count", json_integer(rope->width));
    json_object_set_new(keys, "rope.freq_base", json_real(rope->theta));
    if (rope->factor != 1 && !rope->custom) {
        json_object_set_new(keys, "rope.scaling.type",
                            json_string(rope->yarn_context ? "yarn" : "linear"));
        json_object_set_new(keys, "rope.scaling.factor", json_real(rope->factor));
        if (rope->yarn_context) {
            json_object_set_new(keys, "rope.scaling.original_context_length",
                                json_integer(rope->yarn_context));
            own_gain = (float)(1 + 0.1 * log(rope->factor));
        }
    }
    if (rope->gain != own_gain)
        json_object_set_new(keys, "rope.scaling.attn_factor", json_real(rope->gain / own_gain));
}

/* Without the architecture's name, which goes in front of each. */
static json_t *keys_of(const qd_arch *arch) {
    const struct {
        const char *name;
        int32_t value; /* left out if 0 */
    } sizes[] = {
        {"block_count", arch->layers},
        {"context_length", QD_MAX(arch->context, arch->gguf.context)},
        {"vocab_size", arch->vocabulary},
        {"embedding_length", arch->width},
        {"feed_forward_length", arch->ffn ? arch->ffn : arch->experts.ffn},
        {"attention.head_count", arch->heads},
        {"attention.head_count_kv", arch->kv_heads},
        {"attention.key_length", arch->head_dim},
        {"attention.value_length", arch->head_dim},
        {"expert_count", arch->experts.count},
        {"expert_used_count", arch->experts.router.top_k},
        {"expert_feed_forward_length", arch->experts.ffn},
    };
    json_t *keys = json_object();
    for (size_t i = 0; i < QD_COUNT(sizes); i++)
        if (sizes[i].value)
            json_object_set_new(keys, sizes[i].name, json_integer(sizes[i].value));
    json_object_set_new(keys, "attention.layer_norm_rms_epsilon", json_real(arch->epsilon));
    describe_rope(keys, arch->ropes);
    if (!qd_is_autoregressive(arch))
        json_object_set_new(keys, "attention.causal", json_false());
    json_object_update(keys, arch->gguf_keys);
    return keys;
}

static void set_list(qd_gguf_header *header, const char *key, const json_t *list) {
    size_t count = json_array_size(list);
    QD_AUTOFREE int32_t *numbers = QD_NEW(int32_t, count);
    QD_AUTOFREE bool *flags = QD_NEW(bool, count);
    for (size_t i = 0; i < count; i++) {
        numbers[i] = (int32_t)json_integer_value(json_array_get(list, i));
        flags[i] = json_is_true(json_array_get(list, i));
    }
    if (json_is_boolean(json_array_get(list, 0)))
        qd_gguf_set_array(header, key, QD_GGUF_BOOL, flags, count);
    else
        qd_gguf_set_array(header, key, QD_GGUF_I32, numbers, count);
}

static void set_value(qd_gguf_header *header, const char *key, const json_t *value) {
    if (json_is_integer(value))
        qd_gguf_set_u32(header, key, (int32_t)json_integer_value(value));
    else if (json_is_real(value))
        qd_gguf_set_f32(header, key, (float)json_real_value(value));
    else if (json_is_boolean(value))
        qd_gguf_set_bool(header, key, json_is_true(value));
    else if (json_is_string(value))
        qd_gguf_set_string(header, key, qd_view_of(json_string_value(value)));
    else if (json_is_array(value))
        set_list(header, key, value);
}

void qd_gguf_describe_model(qd_gguf_header *header, const qd_arch *arch) {
    qd_gguf_set_string(header, "general.architecture", qd_view_of(arch->gguf.name));
    qd_gguf_set_u32(header, "general.quantization_version", 2);
    json_auto_t *keys = keys_of(arch);
    const char *suffix;
    json_t *value;
    json_object_foreach (keys, suffix, value) {
        QD_AUTOFREE char *key = qd_format("%s.%s", arch->gguf.name, suffix);
        set_value(header, key, value);
    }
    if (!qd_is_autoregressive(arch))
        qd_gguf_set_bool(header, "diffusion.shift_logits", arch->family->shift);
}
