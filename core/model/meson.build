core_sources += files('adapter.c', 'adapter_apply.c', 'adapter_config.c', 'arch.c', 'batch.c',
                      'block.c', 'carried.c', 'checkpoint.c', 'complete.c', 'denoise.c', 'device.c',
                      'family.c', 'identity.c', 'inventory.c', 'layer.c', 'layout.c', 'linear.c',
                      'merge.c', 'model.c', 'origin.c', 'predict.c', 'routing.c', 'safetensors.c',
                      'synthetic.c', 'trace.c')
