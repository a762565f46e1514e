core_sources += files('effort.c', 'gates.c', 'grid_budget.c', 'identity.c', 'methods.c', 'offers.c',
                      'option_table.c', 'options.c', 'overrides.c', 'plan.c', 'plan_calibration.c',
                      'plan_decoding.c', 'plan_effort.c', 'plan_evaluation.c', 'plan_format.c',
                      'plan_gates.c', 'plan_method.c', 'plan_scheme.c', 'plan_text.c',
                      'plan_transfer.c', 'planner.c', 'schema.c', 'settings.c', 'tensors_part.c')
