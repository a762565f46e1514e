core_sources += files('adapter.c', 'adapter_apply.c', 'adapter_config.c', 'carried.c',
                      'checkpoint.c', 'coding.c', 'identity.c', 'inventory.c', 'merge.c',
                      'origin.c', 'safetensors.c')
