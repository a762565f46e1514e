core_sources += files('accuracy.c', 'cache.c', 'calibration_data.c', 'check_checkpoint.c',
                      'conditions.c', 'corpora.c', 'diagnostics.c', 'evaluate_text.c', 'evaluation.c',
                      'events.c', 'export.c', 'finish_samples.c', 'grids.c', 'judge.c', 'keeper.c',
                      'mixing.c', 'models.c', 'progress.c',
                      'provenance.c', 'quantize_blocks.c', 'review.c', 'run.c', 'run_evaluate.c',
                      'run_generate.c', 'run_probe.c', 'run_quantize.c', 'students.c',
                      'takeover.c', 'team.c', 'worker.c')
