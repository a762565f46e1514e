core_sources += files('device_list.c', 'discovery.c', 'host_gpu.c')
