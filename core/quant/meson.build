core_sources += files('calibrate.c', 'factors.c', 'findings.c', 'gptq.c', 'learn.c', 'moments.c',
                      'centre.c', 'frontier.c', 'plain.c', 'rotate.c', 'prior.c', 'recipe.c', 'round.c',
                      'states.c', 'stream.c', 'trainer.c')
