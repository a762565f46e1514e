core_sources += files('answer.c', 'choices.c', 'compare.c', 'domains.c', 'experts.c', 'flips.c',
                      'layers.c', 'pace.c', 'perplexity.c', 'questions.c', 'stability.c',
                      'statistics.c', 'trajectories.c')
