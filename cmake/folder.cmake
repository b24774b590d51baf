# Makes a library of a source folder. The source root is on no include path: a folder's headers
# are reached through a link that only its users are given, so a wrong-way include fails.
#
# A file in a folder's data/ is compiled in: policy/data/pypi.yaml becomes the bytes in
# the generated "policy_data.inc", as an initialiser {"pypi.yaml", bytes, length}.
function(yett_folder name)
  cmake_parse_arguments(ARG "" "" "USES;PACKAGES" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.c)
  list(FILTER sources EXCLUDE REGEX "/cli/main\\.c$|/guest/(init|vm)/[^/]*$|/(preload|generate)/[^/]*$")
  set(view ${PROJECT_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${view})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${name} ${view}/${name} SYMBOLIC)
  yett_embed(${name} ${view}/${name}_data.inc)

  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC ${view})
  target_link_libraries(${name} PUBLIC ${ARG_USES} Threads::Threads)
  if(ARG_PACKAGES)
    pkg_check_modules(${name}_packages REQUIRED IMPORTED_TARGET ${ARG_PACKAGES})
    target_link_libraries(${name} PUBLIC PkgConfig::${name}_packages)
  endif()
endfunction()

# Each preload/NAME.c becomes NAME.so, which is compiled in as data. It is loaded into other
# programs, so it gets none of yett's flags.
function(yett_build_preloads name result)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/preload/*.c)
  foreach(source IN LISTS sources)
    cmake_path(GET source STEM stem)
    set(library ${PROJECT_BINARY_DIR}/${stem}.so)
    execute_process(
      COMMAND ${CMAKE_C_COMPILER} -D_GNU_SOURCE -O2 -fPIC -shared -nostdlib -s -o ${library} ${source}
      COMMAND_ERROR_IS_FATAL ANY)
    list(APPEND ${result} ${library})
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
  set(${result} ${${result}} PARENT_SCOPE)
endfunction()

function(yett_embed name output)
  file(GLOB files CONFIGURE_DEPENDS ${name}/data/*)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  yett_build_preloads(${name} files)
  set(text "")
  foreach(path IN LISTS files)
    cmake_path(GET path FILENAME file_name)
    file(SIZE ${path} size)
    file(READ ${path} hex HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${hex}")
    string(APPEND text "{\"${file_name}\", \"${bytes}\", ${size}},\n")
  endforeach()
  file(CONFIGURE OUTPUT ${output} CONTENT "@text@" @ONLY)
endfunction()

# Each cli/cmd_NAME.c is the command NAME.
function(yett_list_commands name)
  file(GLOB files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/${name} ${name}/cmd_*.c)
  list(TRANSFORM files REPLACE "^cmd_(.*)\\.c$" "COMMAND(\\1)\n")
  list(JOIN files "" text)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/include/${name}/commands.inc CONTENT "@text@" @ONLY)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/include/base/version.h
       CONTENT "#define YETT_VERSION \"@PROJECT_VERSION@\"\n" @ONLY)
endfunction()
