core_sources += files('arch.c', 'batch.c', 'block.c', 'builder.c', 'complete.c', 'denoise.c',
                      'families/gemma3.c', 'families/granite.c', 'families/llada.c',
                      'families/llama.c', 'families/megrez.c', 'families/mistral.c',
                      'families/phi3.c', 'families/qwen.c', 'family.c', 'grid_type.c',
                      'linear.c', 'model.c', 'predict.c', 'rope.c', 'routing.c', 'sublayer.c',
                      'sublayers/attention.c', 'sublayers/mlp.c', 'sublayers/moe.c', 'synthetic.c',
                      'tensor_spec.c', 'trace.c')
