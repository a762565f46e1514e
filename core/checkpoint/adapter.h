/* A LoRA adapter as PEFT saves it, and what PEFT's merge_and_unload makes of a model with it. */
#pragma once

#include "core/checkpoint/adapter_config.h"
#include "core/checkpoint/checkpoint.h"

#define QD_ADAPTER_WEIGHTS "adapter_model.safetensors"

typedef struct qd_adapter {
    json_t *config;
    qd_lora_rules *rules;
    qd_tensors stored;
    qd_tensors tensors; /* the same, by their names within the model */
    struct qd_merge **merges;
    size_t merge_count, merge_capacity;
} qd_adapter;

qd_adapter *qd_adapter_open(const char *folder, qd_error *err);
void qd_adapter_free(qd_adapter *adapter);

/* Changes the base's `tensors`, which then borrow from the adapter, and may untie its head. */
bool qd_adapter_apply(qd_adapter *adapter, qd_checkpoint *base, qd_error *err);

/* Checks all that needs no base, and gives {"adapter": {"type", "rank", "base"}, "parameters",
 * "dtype"}. */
json_t *qd_adapter_describe(const char *folder, qd_error *err);

bool qd_adapter_has_tokenizer(const char *folder);
