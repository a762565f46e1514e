#include "core/text/tokenizer/spec.h"

int32_t qd_token_id(const json_t *number) {
    double value = json_is_number(number) ? json_number_value(number) : -1;
    return value >= 0 && value < QD_MAX_TOKEN_ID && value == (int32_t)value ? (int32_t)value : -1;
}

static void add_steps(json_t *steps, json_t *stage, const char *list) {
    if (qd_json_is(stage, "type", "Sequence")) {
        size_t i;
        json_t *step;
        json_array_foreach (json_object_get(stage, list), i, step)
            add_steps(steps, step, list);
    } else if (stage && !json_is_null(stage)) {
        json_array_append(steps, stage);
    }
}

json_t *qd_tokenizer_steps(json_t *stage, const char *list) {
    json_t *steps = json_array();
    add_steps(steps, stage, list);
    return steps;
}

bool qd_tokenizer_refuse(qd_error *err, const char *kind, const char *name) {
    return qd_fail(err, QD_INVALID,
                   "The tokenizer's %s \"%.200s\" is not implemented, and ignoring it would give "
                   "wrong token ids. quantd reads byte-level and metaspace BPE tokenizers.",
                   kind, name ? name : "");
}

const char *qd_token_text(const json_t *token) {
    return json_is_object(token) ? qd_json_string(token, "content") : json_string_value(token);
}
