core_sources += files('allocate.c')
core_sources += files('assignment.c', 'calibrate.c', 'factors.c', 'finite.c', 'frontier.c',
                      'hessian.c', 'meter.c', 'plain.c', 'prices.c', 'prior.c', 'recipe.c',
                      'report.c', 'round.c', 'tables.c', 'solver.c', 'stages.c', 'states.c', 'steps/activations.c', 'steps/centre.c',
                      'steps/gptq.c', 'steps/learn.c', 'steps/nearest.c', 'steps/rotate.c',
                      'steps/scale.c', 'steps/teach.c', 'steps/tile.c', 'stream.c', 'trainer.c')
