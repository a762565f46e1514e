/* RoPE's frequencies under each scaling: linear, Llama 3's, and YaRN (Peng et al., 2023). Each
 * slows some frequencies by `factor`, keeps others, and blends between. */
#include <assert.h>

#include "core/base/json.h"
#include "core/model/builder.h"

/* Both give the share of a frequency that stays fast. */
static double llama3_share(qd_builder *b, double frequency) {
    double turns =
        qd_read_size(b, "original_max_position_embeddings", QD_MAX_CONTEXT, QD_REQUIRED) *
        frequency / (2 * M_PI);
    double low = qd_read_real(b, "low_freq_factor", 0, 1e6, QD_REQUIRED);
    return (turns - low) / (qd_read_real(b, "high_freq_factor", low, 1e6, QD_REQUIRED) - low);
}

static double yarn_share(qd_builder *b, qd_rope_spec *rope, int32_t j) {
    double context = rope->yarn_context =
        qd_read_size(b, "original_max_position_embeddings", QD_MAX_CONTEXT, b->arch->context);
    double fast = qd_read_real(b, "beta_fast", 1e-6, 1e6, 32),
           slow = qd_read_real(b, "beta_slow", 1e-6, 1e6, 1);
    double pairs = rope->width / (2 * log(rope->theta));
    double low = pairs * log(context / (2 * M_PI * fast));
    double high = pairs * log(context / (2 * M_PI * slow));
    bool whole = !json_is_false(json_object_get(b->config, "truncate"));
    rope->custom = fast != 32 || slow != 1 || !whole || rope->factor < 1;
    low = fmax(whole ? floor(low) : low, 0);
    high = fmin(whole ? ceil(high) : high, rope->width - 1);
    return 1 - (j - low) / (high == low ? 0.001 : high - low);
}

static double yarn_gain(qd_builder *b, double factor) {
    double above = qd_read_real(b, "mscale", 0, 1e3, 0),
           below = qd_read_real(b, "mscale_all_dim", 0, 1e3, 0);
    double step = 0.1 * log(fmax(factor, 1));
    return qd_read_real(b, "attention_factor", 0, 1e3,
                        above > 0 && below > 0 ? (1 + above * step) / (1 + below * step)
                                               : 1 + step);
}

static void read_rope(qd_builder *b, qd_rope_spec *rope) {
    const char *type = qd_json_string(b->config, "rope_type");
    bool scaled = type && strcmp(type, "default") != 0;
    bool llama3 = scaled && strcmp(type, "llama3") == 0, yarn = scaled && strcmp(type, "yarn") == 0;
    if (scaled && !llama3 && !yarn && strcmp(type, "linear") != 0)
        QD_REFUSE(b,
                  "config.json asks for the RoPE scaling \"%.40s\". quantd implements default, "
                  "linear, llama3 and yarn.",
                  type);
    rope->theta = qd_read_real(b, "rope_theta", 2, 1e15, 10000);
    rope->factor = scaled ? qd_read_real(b, "factor", 1e-3, 1e6, QD_REQUIRED) : 1;
    rope->custom = llama3;
    rope->gain = yarn ? (float)yarn_gain(b, rope->factor) : 1;
    for (int32_t j = 0; b->ok && j < rope->width / 2; j++) {
        double frequency = pow(rope->theta, -2.0 * j / rope->width);
        double fast = llama3 ? llama3_share(b, frequency) : yarn ? yarn_share(b, rope, j) : 0;
        fast = fmin(fmax(fast, 0), 1);
        rope->frequencies[j] = (float)(frequency * (fast + (1 - fast) / rope->factor));
    }
}

int32_t qd_add_rope(qd_builder *b, const json_t *settings, int32_t width) {
    qd_arch *arch = b->arch;
    assert(arch->rope_count < QD_MAX_ROPES && width <= QD_MAX_HEAD_DIM);
    const json_t *config = b->config;
    b->config = settings;
    arch->ropes[arch->rope_count].width = width;
    read_rope(b, &arch->ropes[arch->rope_count]);
    b->config = config;
    return arch->rope_count++;
}
