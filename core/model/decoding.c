#include "core/model/decoding.h"

int32_t qd_window_room(const qd_arch *arch, int32_t window) {
    return window + QD_MAX(arch->mask.block - 1, 0);
}

int32_t qd_window_extent(const qd_arch *arch, int32_t window, int32_t prompt_length) {
    int32_t block = QD_MAX(arch->mask.block, 1), before = arch->mask.from_end ? 0 : prompt_length;
    return (int32_t)qd_ceil_div(before + window, block) * block - before;
}

int32_t qd_steps_per_block(const qd_decoding *s) {
    if (s->policy == QD_ENTROPY_BOUND)
        return s->steps;
    return (int32_t)qd_ceil_div((int64_t)s->steps * s->block_length, s->window);
}

int32_t qd_longest_stay(const qd_arch *arch, const qd_decoding *settings) {
    if (!qd_decodes_in_blocks(arch) || qd_refines_canvas(arch))
        return settings->steps;
    return settings->block_length + (qd_rewrites(settings->policy) ? QD_MOST_REWRITING_STEPS : 0);
}
