core_sources += files('calibrate.c', 'factors.c', 'learn.c', 'prior.c', 'recipe.c', 'round.c',
                      'stream.c', 'trainer.c')
