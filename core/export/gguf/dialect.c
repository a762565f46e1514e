#include "core/export/gguf/dialect.h"

#include "core/base/memory.h"
#include "core/export/gguf.h"

enum { MAX_EXPERTS = 512, QKV = 1 << QD_QKV, EVERY_SITE = (1 << QD_SITES) - 1 };

/* a2d-qwen2 is Dream without the shift, which is a key. a2d-qwen3 has no such twin. */
static const qd_gguf_dialect dialects[] = {
    {"llada", {"llada"}, .interleaved = true},
    {"dream", {"dream", "a2d-qwen2"}, QKV, .square = true},
    {"llada-moe", {"llada-moe"}, .square = true, .needs_output = true},
    {"llama", {"llama", "mistral", "mixtral"}, EVERY_SITE, true, true, .normalizes = true},
    {"qwen2", {"qwen2"}, QKV, .square = true},
    {"qwen3", {"qwen3"}},
    {"qwen3moe", {"qwen3-moe"}, .normalizes = true},
};

const qd_gguf_dialect *qd_gguf_dialect_of(const qd_arch *arch) {
    for (const qd_gguf_dialect *d = dialects; d < dialects + QD_COUNT(dialects); d++)
        for (size_t i = 0; i < QD_COUNT(d->families) && d->families[i]; i++)
            if (strcmp(d->families[i], arch->family->name) == 0)
                return d;
    return NULL;
}

static const char *experts_objection(const qd_gguf_dialect *dialect, const qd_arch *arch) {
    const qd_experts *e = &arch->experts;
    if (memchr(arch->routes, false, (size_t)arch->layers))
        return "llama.cpp cannot mix dense layers with this family's routed ones";
    if (e->count > MAX_EXPERTS)
        return "llama.cpp takes at most 512 experts in a layer";
    if (e->router.normalize != dialect->normalizes)
        return "llama.cpp ignores norm_topk_prob, and would weigh this model's experts differently";
    if (e->router.sigmoid || e->router.scale != 1 || e->pre_gate || e->share > 1)
        return "llama.cpp gives this family a plain softmax router, with experts in every layer";
    return NULL;
}

const char *qd_gguf_objection(const qd_arch *arch) {
    const qd_gguf_dialect *dialect = qd_gguf_dialect_of(arch);
    if (!dialect)
        return "llama.cpp does not have this model family";
    if (arch->window < arch->context && memchr(arch->slides, true, (size_t)arch->layers))
        return "llama.cpp ignores this family's sliding window, so max_position_embeddings must "
               "not exceed it";
    if (dialect->square && arch->heads * arch->head_dim != arch->width)
        return "llama.cpp needs this family's heads to add up to the hidden size";
    if (arch->rope_scaling.custom && !dialect->frequencies)
        return "llama.cpp scales this family's RoPE only linearly, or by YaRN with its default "
               "ramp";
    return arch->experts.count ? experts_objection(dialect, arch) : NULL;
}
