# With a glibc before 2.36, puts some headers in front of the system's, so that the source needs no
# conditions of its own.
include(CheckSymbolExists)
check_symbol_exists(fsopen sys/mount.h HAVE_FSOPEN)
if(NOT HAVE_FSOPEN)
  set(compat ${PROJECT_BINARY_DIR}/include/compat)
  set(additions "#include \"${CMAKE_CURRENT_LIST_DIR}/compat/glibc.h\"\n")
  foreach(name sys/mount.h linux/magic.h linux/seccomp.h)
    file(CONFIGURE OUTPUT ${compat}/${name} CONTENT "#include_next <${name}>\n${additions}")
  endforeach()
  file(CONFIGURE OUTPUT ${compat}/sys/pidfd.h CONTENT "${additions}")
  include_directories(SYSTEM ${compat})
endif()
