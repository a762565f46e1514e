#include "core/worker/diagnostics.h"

#include "core/base/json.h"
#include "core/base/memory.h"

bool qd_worker_publish(qd_worker *w, json_t *parts) {
    json_object_update_new(w->diagnostics, parts);
    w->diagnostics_revision++;
    QD_AUTOFREE char *path = qd_worker_path(w, "diagnostics.json");
    return w->team.member || qd_json_save(path, w->diagnostics, w->err);
}

json_t *qd_worker_layers(qd_worker *w, const qd_arch *arch) {
    if (!json_object_get(w->diagnostics, "layers")) {
        json_t *layers = json_array();
        for (int32_t i = 0; i < arch->block_count; i++) {
            const qd_block_spec *block = &arch->blocks[i];
            json_array_append_new(layers, json_pack("{s:i, s:i}", "layer", block->first_layer,
                                                    "count", block->layer_count));
        }
        json_object_set_new(w->diagnostics, "layers", layers);
    }
    return json_object_get(w->diagnostics, "layers");
}
