core_sources += files('arch.c', 'batch.c', 'block.c', 'builder.c', 'complete.c', 'decoding.c', 'denoise.c',
                      'families/gemma3.c', 'families/granite.c', 'families/llada.c',
                      'families/llada2.c', 'families/llama.c', 'families/megrez.c', 'families/mistral.c',
                      'families/phi3.c', 'families/qwen.c', 'family.c', 'grid_type.c',
                      'linear.c', 'model.c', 'policy.c', 'predict.c', 'prefix_cache.c',
                      'rope.c', 'routing.c', 'sublayer.c',
                      'sublayers/attention.c', 'sublayers/mlp.c', 'sublayers/moe.c', 'synthetic.c',
                      'tensor_spec.c', 'trace.c', 'wrapper.c')
