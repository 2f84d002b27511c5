# Code for one instruction set. Other layers include its headers by name, without the directory, so a
# port to another architecture implements each header of x86/ in a directory of its own.
arch_dep = declare_dependency(include_directories: ['.', 'x86'])
