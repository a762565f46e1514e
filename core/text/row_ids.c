#include "core/text/row_ids.h"

#include "core/base/memory.h"
#include "core/text/formats/fields.h"
#include "core/text/tokenizer/spec.h"

/* A tokenizer that returns tensors gives a batch of one. */
static json_t *list_in(const json_t *object, const char *key) {
    json_auto_t *list = qd_field_decode(qd_field_get(object, key));
    bool is_batch = json_array_size(list) == 1 && json_is_array(json_array_get(list, 0));
    return json_incref(is_batch ? json_array_get(list, 0) : list);
}

/* "chosen_input_ids" goes with "chosen_attention_mask". */
static char *mask_key(const char *key) {
    const qd_view ending = QD_VIEW("input_ids");
    size_t prefix = qd_view_ends(qd_view_of(key), ending) ? strlen(key) - ending.size : 0;
    return qd_format("%.*sattention_mask", (int)prefix, key);
}

static bool is_zero(const json_t *flag) {
    return json_is_false(flag) || (json_is_number(flag) && json_number_value(flag) == 0);
}

static bool is_mask_of(const json_t *mask, const json_t *ids) {
    bool ok = json_is_array(mask) && json_array_size(mask) == json_array_size(ids);
    for (size_t i = 0; ok && i < json_array_size(mask); i++)
        ok = json_is_boolean(json_array_get(mask, i)) || qd_token_id(json_array_get(mask, i)) >= 0;
    return ok;
}

bool qd_row_read_ids(qd_tokens *tokens, size_t *prompt_ids, const json_t *object, const char *key,
                     qd_error *err) {
    QD_AUTOFREE char *mask_name = mask_key(key);
    json_auto_t *ids = list_in(object, key), *mask = list_in(object, mask_name);
    json_auto_t *labels = list_in(object, "labels");
    json_auto_t *completion = list_in(object, "completion_mask");
    bool ok = json_is_array(ids);
    if (ok && qd_field_get(object, mask_name) && !is_mask_of(mask, ids))
        return qd_fail(err, QD_INVALID,
                       "\"%.60s\" must be a list with a 0 or a 1 for each of the %zu ids. Mend it, "
                       "or send the ids without padding and without the mask.",
                       mask_name, json_array_size(ids));
    size_t unlabelled = 0;
    for (size_t i = 0; ok && i < json_array_size(ids); i++) {
        if (is_zero(json_array_get(mask, i)))
            continue;
        unlabelled +=
            unlabelled == tokens->count && (json_number_value(json_array_get(labels, i)) < 0 ||
                                            is_zero(json_array_get(completion, i)));
        int32_t id = qd_token_id(json_array_get(ids, i));
        qd_tokens_add(tokens, &id, 1);
        ok = id >= 0;
    }
    *prompt_ids = unlabelled > 1 ? unlabelled : 0; /* a first token alone is no prompt */
    return ok ||
           qd_fail(err, QD_INVALID,
                   "\"%.60s\" must be one flat list of whole numbers from 0, such as [5, 0, 9].",
                   key);
}
