core_sources += files('answer.c', 'layers.c', 'lockstep.c', 'stability.c', 'statistics.c')
