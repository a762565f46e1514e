core_sources += files('answer.c', 'experts.c', 'layers.c', 'lockstep.c', 'perplexity.c',
                      'stability.c', 'statistics.c')
