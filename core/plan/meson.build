core_sources += files('effort.c', 'gates.c', 'identity.c', 'methods.c', 'option_table.c',
                      'options.c', 'plan.c', 'plan_calibration.c', 'plan_decoding.c',
                      'plan_effort.c', 'plan_evaluation.c', 'plan_format.c', 'plan_gates.c',
                      'plan_method.c', 'plan_text.c', 'plan_transfer.c', 'planner.c', 'schema.c',
                      'settings.c')
