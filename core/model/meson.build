core_sources += files('arch.c', 'batch.c', 'block.c', 'checkpoint.c', 'complete.c', 'denoise.c',
                      'layout.c', 'trace.c', 'routing.c', 'device.c',
                      'family.c', 'layer.c', 'linear.c', 'model.c', 'predict.c', 'safetensors.c',
                      'synthetic.c')
