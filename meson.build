project('quantd', 'c', version: '0.2.0', meson_version: '>=1.0',
        default_options: ['c_std=c11', 'buildtype=debugoptimized', 'optimization=3',
                          'warning_level=2', 'werror=true'])

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-DQD_VERSION="@0@"'.format(meson.project_version()),
                      '-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wvla',
                      '-Wno-missing-field-initializers', '-fno-math-errno', '-fno-trapping-math',
                      language: 'c')
root = include_directories('.')
libm = cc.find_library('m')

# A file's bytes as the body of a C array.
embed = generator(find_program('sh'), output: '@PLAINNAME@.inc', capture: true,
                  arguments: ['-c', 'od -An -v -tx1 "$0" | sed "s/[0-9a-f][0-9a-f]/0x&,/g"',
                              '@INPUT@'])

# The rows of a C table of files.
embed_table = find_program('tools/embed.sh')

# Each folder lists its own sources. What is loaded or run by path is declared here, so that it
# lands beside the program.
subdir('kernels')
subdir('core')
subdir('api')
subdir('server')

home = get_option('libexecdir') / 'quantd'
quantd = executable('quantd', server_sources, dependencies: server_dependencies, install: true,
                    install_dir: home)
install_symlink('quantd', install_dir: get_option('bindir'), pointing_to: '..' / home / 'quantd')
manual = custom_target(output: 'quantd.1', command: [files('packaging/manual.sh'), quantd],
                       capture: true, install: true, install_dir: get_option('mandir') / 'man1')

cpu_modules = []
foreach name, path : cpu_paths
  cpu_modules += shared_module('quantd-cpu-' + name, cpu_sources, path['sources'], name_prefix: '',
                               c_args: cpu_flags + path['flags'], include_directories: root,
                               dependencies: [cpu_dependencies, path.get('libraries', [])],
                               gnu_symbol_visibility: 'hidden', override_options: cpu_options,
                               install: true, install_dir: home)
endforeach

executable('quantd-inspect', 'tests/tools/inspect.c', dependencies: core)

cuda_modules = []
if nvcc.found()
  cuda_modules += shared_module('quantd-cuda', cuda_objects, name_prefix: '',
                                dependencies: cuda_dependencies, link_language: 'c',
                                link_args: '-Wl,--no-undefined', install: true, install_dir: home,
                                install_rpath: '/usr/local/cuda/lib64')
endif

alias_target('product', quantd, manual, cpu_modules, cuda_modules)

subdir('tests')
subdir('tests/tools')
