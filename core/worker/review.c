#include "core/worker/review.h"

#include "core/base/memory.h"
#include "core/base/model_files.h"
#include "core/checkpoint/carried.h"
#include "core/export/gguf.h"
#include "core/plan/settings.h"
#include "core/worker/events.h"

static bool warn_of_left_out(qd_worker *w, const char *folder) {
    qd_model_files files;
    if (!qd_model_files_of_folder(&files, folder, w->err))
        return false;
    QD_AUTOFREE char *left_out = qd_left_out_sentence(files.left_out);
    if (left_out)
        qd_worker_warn(w, "%s", left_out);
    qd_model_files_free(&files);
    return true;
}

bool qd_review_source(qd_worker *w, const qd_checkpoint *source) {
    const char *trained = w->options.transform == QD_HADAMARD ? qd_carried_weight(source) : NULL;
    if (trained)
        return qd_fail(w->err, QD_INVALID,
                       "quarot rotates the hidden state, so %.200s, which was trained on it and is "
                       "carried over unchanged, would no longer fit. Choose gptq, or take that "
                       "tensor out of the checkpoint.",
                       trained);
    const qd_artifact_format *format = qd_artifact_format_of(&w->options);
    json_auto_t *warnings = json_array();
    bool ok =
        warn_of_left_out(w, w->source_folder) &&
        (!w->adapter_folder || warn_of_left_out(w, w->adapter_folder)) &&
        (!format->check || format->check(w->tokenizer_folder, &source->weights, warnings, w->err));
    qd_gguf_warn_of_rounding(qd_gguf_preset_named(w->options.scheme), source, warnings);
    qd_worker_warn_all(w, warnings);
    return ok;
}

void qd_review_tokens(qd_worker *w, const qd_recipe *recipe, const qd_arch *arch, int64_t tokens) {
    const qd_tensor_spec *widest = NULL;
    QD_EACH_LINEAR (spec, arch)
        if (qd_grids_of(recipe->assignment, spec) &&
            (!widest || spec->shape.cols > widest->shape.cols))
            widest = spec;
    if (recipe->rounding.gptq && widest && tokens < widest->shape.cols)
        qd_worker_warn(w,
                       "There are fewer calibration tokens (%ld) than columns in %s (%ld), so GPTQ "
                       "has little to go on. Give it more text, or raise calibration.samples.",
                       tokens, qd_first_module(widest).text, widest->shape.cols);
}
