core_sources += files('device.c', 'device_list.c', 'discovery.c', 'host_gpu.c', 'turns.c')
