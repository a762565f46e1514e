/* PEFT's adapter_config.json. Modules go by their names in PEFT, as in the adapter's tensors. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "core/base/error.h"

#define QD_ADAPTER_CONFIG "adapter_config.json"

/* Refuses, by name, every kind of adapter and every setting that quantd cannot merge. */
bool qd_adapter_check_config(const json_t *config, qd_error *err);

/* A config with its regular expressions compiled. */
typedef struct qd_lora_rules qd_lora_rules;

/* Checks the config too, and borrows it. */
qd_lora_rules *qd_lora_rules_new(const json_t *config, qd_error *err);
void qd_lora_rules_free(qd_lora_rules *rules);

int64_t qd_lora_rank(const qd_lora_rules *rules, const char *module);
float qd_lora_scale(const qd_lora_rules *rules, const char *module);
bool qd_lora_targets(const qd_lora_rules *rules, const char *module);

/* Whether the config's list `key` has this name, or its last components. */
bool qd_lora_lists(const json_t *config, const char *key, const char *name);
