/* Whether llama.cpp computes what the checkpoint does. */
#include <string.h>

#include "core/export/gguf.h"

enum { MAX_EXPERTS = 512 };

static const char *experts_objection(const qd_arch *arch) {
    if (arch->experts.count > MAX_EXPERTS)
        return "llama.cpp takes at most 512 experts in a layer";
    if (arch->gguf.any_router)
        return NULL;
    if (arch->ffn)
        return "llama.cpp cannot mix dense layers with this family's routed ones";
    if (arch->experts.router.normalize != arch->gguf.normalizes)
        return "llama.cpp ignores norm_topk_prob, and would weigh this model's experts differently";
    return NULL;
}

const char *qd_gguf_objection(const qd_arch *arch) {
    qd_gguf_dialect dialect = arch->gguf;
    if (!dialect.name)
        return "llama.cpp does not have this model family";
    if (dialect.objection)
        return dialect.objection;
    QD_EACH_SUBLAYER (sublayer, arch)
        if (!dialect.windows && sublayer->attention.mask.window &&
            sublayer->attention.mask.window < QD_MAX(arch->context, dialect.context))
            return "llama.cpp ignores this family's sliding window, so max_position_embeddings "
                   "must not exceed it";
    if (dialect.square && arch->heads * arch->head_dim != arch->width)
        return "llama.cpp needs this family's heads to add up to the hidden size";
    if (arch->ropes[0].custom && !dialect.frequencies)
        return "llama.cpp scales this family's RoPE only linearly, or by YaRN with its default "
               "ramp";
    return arch->experts.count ? experts_objection(arch) : NULL;
}

bool qd_gguf_part_is_fused(const qd_tensor_spec *spec, int32_t part) {
    return part > 0 && part < spec->part_count &&
           strcmp(spec->parts[part].names.gguf, spec->parts[part - 1].names.gguf) == 0;
}

bool qd_gguf_has_head(const qd_arch *arch) {
    return !arch->tied || arch->gguf.needs_head;
}

const char *qd_gguf_parts_objection(const qd_arch *arch, const qd_assignment *assignment) {
    QD_EACH_LINEAR (spec, arch) {
        const qd_tensor_grids *grids = qd_grids_of(assignment, spec);
        for (int32_t part = 1; grids && part < spec->part_count; part++)
            if (qd_gguf_part_is_fused(spec, part) &&
                !qd_grids_equal(grids->parts[part - 1], grids->parts[part]))
                return "it fuses projections that have different grids";
    }
    return NULL;
}
