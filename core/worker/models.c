#include "core/worker/models.h"

#include <string.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/export/artifact.h"
#include "core/plan/options.h"
#include "core/worker/events.h"

bool qd_find_mask_token(qd_arch *arch, qd_tokenizer *tokenizer, qd_error *err) {
    const char *mask = arch->family->mask ? arch->family->mask : "<|mask|>";
    qd_tokens tokens = {0};
    if (qd_is_autoregressive(arch) || qd_refines_canvas(arch))
        return true;
    if (arch->mask_token < 0 &&
        qd_tokenizer_encode(tokenizer, mask, strlen(mask), false, &tokens, err) &&
        tokens.count == 1 && tokens.ids[0] < arch->vocabulary)
        arch->mask_token = tokens.ids[0];
    free(tokens.ids);
    return arch->mask_token >= 0 ||
           qd_fail(err, QD_INVALID,
                   "config.json has no mask_token_id, and the tokenizer has no %s. Add one.", mask);
}

static bool open_tokenizer(qd_worker *w, const char *folder) {
    if (!w->tokenizer_folder) {
        w->tokenizer_folder = qd_format("%s", folder);
        w->tokenizer = qd_tokenizer_open(folder, w->err);
    }
    return w->tokenizer;
}

/* Adds to a model what its config leaves to the tokenizer and the job. Closes it on failure. */
static qd_weights *complete(qd_worker *w, qd_weights *weights, const char *tokenizer_folder) {
    if (!weights || !open_tokenizer(w, tokenizer_folder) ||
        !qd_find_mask_token(&weights->arch, w->tokenizer, w->err)) {
        qd_weights_close(weights);
        return NULL;
    }
    if (qd_job_options_has(&w->options, &w->options.router_sharpness))
        weights->arch.experts.router.sharpness = (float)w->options.router_sharpness;
    return weights;
}

qd_weights *qd_worker_open_artifact(qd_worker *w, const char *folder) {
    return complete(w, qd_artifact_open(folder, w->err), folder);
}

qd_origin qd_worker_origin(const qd_worker *w) {
    return (qd_origin){
        .folder = w->source_folder, .adapter = w->adapter_folder, .family = w->options.family};
}

qd_weights *qd_worker_open_model(qd_worker *w, const char *role) {
    if (qd_json_is(qd_worker_input(w, role), "kind", "artifact")) {
        QD_AUTOFREE char *folder = qd_worker_input_path(w, role);
        return qd_worker_open_artifact(w, folder);
    }
    w->source_folder = qd_worker_input_path(w, role);
    w->adapter_folder = w->options.adapter ? qd_worker_input_path(w, "adapter") : NULL;
    qd_checkpoint *checkpoint = qd_origin_open(qd_worker_origin(w), w->err);
    if (!checkpoint)
        return NULL;
    qd_weights *weights =
        complete(w, &checkpoint->weights, qd_origin_tokenizer_folder(qd_worker_origin(w)));
    if (!weights)
        return NULL;
    /* An adapter may bring a tokenizer, which no upload has seen beside this embedding. */
    if (!qd_tokenizer_check_fit(w->tokenizer, weights->arch.vocabulary, checkpoint->warnings,
                                w->err)) {
        qd_weights_close(weights);
        return NULL;
    }
    qd_worker_warn_all(w, checkpoint->warnings);
    return weights;
}

bool qd_artifact_options(qd_job_options *options, const char *folder, qd_error *err) {
    *options = (qd_job_options){0};
    json_auto_t *manifest = qd_artifact_manifest(folder, err);
    return manifest && qd_job_options_read(options, json_object_get(manifest, "request"), err);
}
