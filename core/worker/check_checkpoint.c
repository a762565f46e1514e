#include "core/worker/check_checkpoint.h"

#include "core/checkpoint/adapter.h"
#include "core/worker/models.h"

static bool check_tokenizer(const char *folder, qd_checkpoint *checkpoint, qd_error *err) {
    qd_tokenizer *tokenizer = qd_tokenizer_open(folder, err);
    if (!tokenizer)
        return false;
    qd_arch *arch = &checkpoint->weights.arch;
    bool ok = qd_tokenizer_check_fit(tokenizer, arch->vocabulary, checkpoint->warnings, err) &&
              (checkpoint->undecided || qd_find_mask_token(arch, tokenizer, err));
    qd_tokenizer_free(tokenizer);
    return ok;
}

json_t *qd_job_check_checkpoint(const char *folder, qd_error *err) {
    if (qd_origin_is_adapter(folder))
        return qd_adapter_describe(folder, err);
    qd_checkpoint *checkpoint =
        qd_origin_open((qd_origin){.folder = folder, .tentative = true}, err);
    if (!checkpoint)
        return NULL;
    qd_arch *arch = &checkpoint->weights.arch;
    json_t *description = NULL;
    if (check_tokenizer(folder, checkpoint, err) && qd_checkpoint_check(checkpoint, err))
        description = json_pack(
            "{s:s*, s:I, s:s, s:i, s:i, s:O*}", "family",
            checkpoint->undecided ? NULL : arch->family->name, "parameters",
            (json_int_t)qd_checkpoint_parameters(checkpoint), "dtype",
            qd_type_torch_name(checkpoint->type), "layers", arch->layers, "context", arch->context,
            "warnings", json_array_size(checkpoint->warnings) ? checkpoint->warnings : NULL);
    qd_weights_close(&checkpoint->weights);
    return description;
}
