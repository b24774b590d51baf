# Compiles a seccomp filter with libseccomp at build time, as NAME.inc on a folder's include path.
# The generator runs on the machine that builds, so a cross build compiles it with YETT_HOST_CC and
# needs that machine's libseccomp.
if(CMAKE_CROSSCOMPILING)
  set(YETT_HOST_CC cc CACHE STRING "The compiler for programs that run during the build")
  string(REPLACE arm64 aarch64 seccomp_architecture ${CMAKE_SYSTEM_PROCESSOR})
  set(seccomp_compiler ${YETT_HOST_CC})
  set(seccomp_LDFLAGS -lseccomp)
else()
  pkg_check_modules(seccomp REQUIRED libseccomp>=2.5)
  set(seccomp_architecture native)
  set(seccomp_compiler ${CMAKE_C_COMPILER})
endif()

# The arguments after the name are the generator's sources and headers.
function(yett_seccomp_filter folder name)
  set(generator ${PROJECT_BINARY_DIR}/generate_${name})
  set(output ${PROJECT_BINARY_DIR}/include/${folder}/${name}.inc)
  set(inputs ${ARGN} base/confine/generate/generator.c base/confine/generate/generator.h)
  list(TRANSFORM inputs PREPEND ${PROJECT_SOURCE_DIR}/)
  get_directory_property(definitions COMPILE_DEFINITIONS)
  list(TRANSFORM definitions PREPEND -D)
  set(sources ${inputs})
  list(FILTER sources INCLUDE REGEX "\\.c$")
  add_custom_command(
    OUTPUT ${output} DEPENDS ${inputs} VERBATIM
    COMMAND ${seccomp_compiler} ${definitions} -Wall -I${PROJECT_SOURCE_DIR} ${seccomp_CFLAGS}
            -o ${generator} ${sources} ${seccomp_LDFLAGS}
    COMMAND ${generator} ${seccomp_architecture} ${output})
  add_custom_target(${name} DEPENDS ${output})
  add_dependencies(${folder} ${name})

  # Never built: it puts the generator in compile_commands.json, for clang-tidy and editors.
  list(FILTER sources INCLUDE REGEX "/generate/[^/]*$")
  add_library(${name}_sources OBJECT EXCLUDE_FROM_ALL ${sources})
  target_include_directories(${name}_sources PRIVATE ${PROJECT_SOURCE_DIR})
endfunction()
