core_sources += files('device_list.c', 'estimate.c', 'evaluate_text.c', 'evaluation.c', 'identity.c',
                      'takeover.c', 'fit.c', 'footprint.c',
                      'gates.c', 'host_gpu.c', 'inputs.c', 'job.c', 'keeper.c', 'option_table.c',
                      'options.c', 'plan.c', 'plan_decoding.c', 'plan_format.c', 'plan_method.c',
                      'plan_transfer.c', 'rates.c', 'run_evaluate.c', 'run_generate.c',
                      'run_probe.c', 'run_quantize.c', 'selftest.c', 'settings.c', 'survey.c',
                      'team.c', 'terms.c', 'worker.c', 'workspace.c')
