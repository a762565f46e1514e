/* Lists of devices, as --device takes them: "cpu", "cuda:1", "cuda:0,2" or "cpu:0,1". */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* The ids in a list, such as "cuda:0" and "cuda:2". NULL has none. */
json_t *qd_device_list_split(const char *list);
/* The other way, for ids of one kind. NULL if there are none. The caller frees it. */
char *qd_device_list_join(const json_t *ids);
bool qd_device_list_has(const char *list, const char *id);
