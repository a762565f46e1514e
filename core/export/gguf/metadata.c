#include "core/export/gguf/metadata.h"

#include <stdio.h>

#include "core/base/memory.h"

/* Most keys start with the architecture's name. */
static qd_name key_of(const qd_arch *arch, const char *suffix) {
    qd_name key;
    snprintf(key.text, sizeof key.text, "%s.%s", arch->gguf.name, suffix);
    return key;
}

#define KEY(suffix) key_of(arch, suffix).text

/* A custom scaling is the tensor rope_freqs instead. */
static void describe_rope(qd_gguf_header *header, const qd_arch *arch) {
    const qd_rope_spec *rope = arch->ropes;
    float own_gain = 1; /* what llama.cpp applies unasked */
    qd_gguf_set_u32(header, KEY("rope.dimension_count"), rope->width);
    qd_gguf_set_f32(header, KEY("rope.freq_base"), (float)rope->theta);
    if (rope->factor != 1 && !rope->custom) {
        qd_gguf_set_string(header, KEY("rope.scaling.type"),
                           qd_view_of(rope->yarn_context ? "yarn" : "linear"));
        qd_gguf_set_f32(header, KEY("rope.scaling.factor"), (float)rope->factor);
        if (rope->yarn_context) {
            qd_gguf_set_u32(header, KEY("rope.scaling.original_context_length"),
                            rope->yarn_context);
            own_gain = (float)(1 + 0.1 * log(rope->factor));
        }
    }
    if (rope->gain != own_gain)
        qd_gguf_set_f32(header, KEY("rope.scaling.attn_factor"), rope->gain / own_gain);
}

static void set_sizes(qd_gguf_header *header, const qd_arch *arch, const qd_gguf_size_key *sizes,
                      size_t count) {
    for (size_t i = 0; i < count; i++)
        if (sizes[i].value)
            qd_gguf_set_u32(header, KEY(sizes[i].name), sizes[i].value);
}

void qd_gguf_describe_model(qd_gguf_header *header, const qd_arch *arch) {
    const qd_gguf_dialect *dialect = &arch->gguf;
    const qd_gguf_size_key sizes[] = {
        {"block_count", arch->layers},
        {"context_length", QD_MAX(arch->context, dialect->context)},
        {"vocab_size", arch->vocabulary},
        {"embedding_length", arch->width},
        {"feed_forward_length", arch->experts.count ? arch->experts.ffn : arch->ffn},
        {"attention.head_count", arch->heads},
        {"attention.head_count_kv", arch->kv_heads},
        {"attention.key_length", arch->head_dim},
        {"attention.value_length", arch->head_dim},
        {"expert_count", arch->experts.count},
        {"expert_used_count", arch->experts.router.top_k},
        {"expert_feed_forward_length", arch->experts.ffn},
    };
    qd_gguf_set_string(header, "general.architecture", qd_view_of(arch->gguf.name));
    qd_gguf_set_u32(header, "general.quantization_version", 2);
    set_sizes(header, arch, sizes, QD_COUNT(sizes));
    set_sizes(header, arch, dialect->sizes, QD_COUNT(dialect->sizes));
    for (size_t i = 0; i < QD_COUNT(dialect->reals) && dialect->reals[i].name; i++)
        qd_gguf_set_f32(header, KEY(dialect->reals[i].name), dialect->reals[i].value);
    qd_gguf_set_f32(header, KEY("attention.layer_norm_rms_epsilon"), arch->epsilon);
    describe_rope(header, arch);
    if (!qd_is_autoregressive(arch)) {
        qd_gguf_set_bool(header, KEY("attention.causal"), false);
        qd_gguf_set_bool(header, "diffusion.shift_logits", arch->family->shift);
    }
}
