#include "core/export/gguf/forms.h"

static int64_t source_index(const qd_gguf_tensor *t, int64_t i) {
    if (t->spec->gguf_form != QD_KEYS_AND_VALUES)
        return i;
    int64_t col = i % t->dims[0], row = i / t->dims[0] % t->dims[1];
    int64_t first = i / t->dims[0] / t->dims[1] * t->spec->head_dim + t->skip;
    return t->skip ? (first + row) * t->dims[0] + col : (first + col) * t->dims[1] + row;
}

void qd_gguf_to_form(float *stored, const float *source, const qd_gguf_tensor *t) {
    bool negated_exp = t->spec->gguf_form == QD_NEGATED_EXP;
    for (int64_t i = 0, count = qd_gguf_values(t); i < count; i++)
        stored[i] = negated_exp ? -expf(source[i]) : source[source_index(t, i)];
}

void qd_gguf_from_form(float *source, const float *stored, const qd_gguf_tensor *t) {
    bool negated_exp = t->spec->gguf_form == QD_NEGATED_EXP;
    for (int64_t i = 0, count = qd_gguf_values(t); i < count; i++)
        source[source_index(t, i)] = negated_exp ? logf(-stored[i]) : stored[i];
}
