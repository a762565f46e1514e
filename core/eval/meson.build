core_sources += files('answer.c', 'compare.c', 'domains.c', 'experts.c', 'flips.c', 'layers.c',
                      'perplexity.c', 'stability.c', 'statistics.c', 'trajectories.c')
