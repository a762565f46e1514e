core_sources = kernels_sources
core_dependencies = [libm, dependency('dl'), dependency('threads')]

subdir('base')
subdir('text')
subdir('text/template')
subdir('model')
subdir('checkpoint')
subdir('quant')
subdir('eval')
subdir('export')
subdir('export/loader')
subdir('device')
subdir('selftest')
subdir('plan')
subdir('worker')
subdir('estimate')
subdir('store')

core = declare_dependency(
  link_with: static_library('core', core_sources, include_directories: root,
                            dependencies: core_dependencies),
  include_directories: root, dependencies: core_dependencies)
