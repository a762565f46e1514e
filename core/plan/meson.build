core_sources += files('gates.c', 'identity.c', 'methods.c', 'option_table.c', 'options.c', 'plan.c',
                      'plan_decoding.c', 'plan_format.c', 'plan_gates.c', 'plan_method.c',
                      'plan_transfer.c', 'planner.c', 'schema.c', 'settings.c')
