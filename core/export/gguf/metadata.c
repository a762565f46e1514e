#include "core/export/gguf/metadata.h"

#include <stdio.h>

#include "core/base/memory.h"
#include "core/export/gguf/dialect.h"

/* Most keys start with the architecture's name. */
static qd_name key_of(const qd_arch *arch, const char *suffix) {
    qd_name key;
    snprintf(key.text, sizeof key.text, "%s.%s", qd_gguf_dialect_of(arch)->name, suffix);
    return key;
}

#define KEY(suffix) key_of(arch, suffix).text

/* A custom scaling is the tensor rope_freqs instead. */
static void describe_rope(qd_gguf_header *header, const qd_arch *arch) {
    qd_rope_scaling scaling = arch->rope_scaling;
    float own_gain = 1; /* what llama.cpp applies unasked */
    qd_gguf_set_u32(header, KEY("rope.dimension_count"), arch->head_dim);
    qd_gguf_set_f32(header, KEY("rope.freq_base"), (float)arch->rope_theta);
    if (scaling.factor != 1 && !scaling.custom) {
        qd_gguf_set_string(header, KEY("rope.scaling.type"),
                           qd_view_of(scaling.yarn_context ? "yarn" : "linear"));
        qd_gguf_set_f32(header, KEY("rope.scaling.factor"), (float)scaling.factor);
        if (scaling.yarn_context) {
            qd_gguf_set_u32(header, KEY("rope.scaling.original_context_length"),
                            scaling.yarn_context);
            own_gain = (float)(1 + 0.1 * log(scaling.factor));
        }
    }
    if (arch->rope_gain != own_gain)
        qd_gguf_set_f32(header, KEY("rope.scaling.attn_factor"), arch->rope_gain / own_gain);
}

void qd_gguf_describe_model(qd_gguf_header *header, const qd_arch *arch) {
    const qd_experts *experts = &arch->experts;
    const struct {
        const char *key;
        int32_t value; /* left out if 0 */
    } sizes[] = {
        {"block_count", arch->layers},
        {"context_length", arch->context},
        {"vocab_size", arch->vocabulary},
        {"embedding_length", arch->width},
        {"feed_forward_length", experts->count ? experts->ffn : arch->ffn},
        {"attention.head_count", arch->heads},
        {"attention.head_count_kv", arch->kv_heads},
        {"attention.key_length", arch->head_dim},
        {"attention.value_length", arch->head_dim},
        {"expert_count", experts->count},
        {"expert_used_count", experts->router.top_k},
        {"expert_feed_forward_length", experts->ffn},
    };
    qd_gguf_set_string(header, "general.architecture", qd_view_of(qd_gguf_dialect_of(arch)->name));
    qd_gguf_set_u32(header, "general.quantization_version", 2);
    for (size_t i = 0; i < QD_COUNT(sizes); i++)
        if (sizes[i].value)
            qd_gguf_set_u32(header, KEY(sizes[i].key), sizes[i].value);
    qd_gguf_set_f32(header, KEY("attention.layer_norm_rms_epsilon"), arch->epsilon);
    describe_rope(header, arch);
    if (!arch->causal) {
        qd_gguf_set_bool(header, KEY("attention.causal"), false);
        qd_gguf_set_bool(header, "diffusion.shift_logits", arch->family->shift);
    }
}
