core_sources += [files('loader.c'), embed.process('quantd_loader.py')]
