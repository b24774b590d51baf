# The guest is an executable of its own, which the library `guest` carries as bytes. It runs in any
# image, so it is static. It has no sanitizer and no coverage, which need files that it cannot count
# on, so it compiles for itself the few files of base/ that it uses.
file(GLOB guest_sources CONFIGURE_DEPENDS guest/*.c guest/init/*.c)
set(guest_base buf clock common encoding file list problem slice)
list(TRANSFORM guest_base REPLACE "(.+)" "base/\\1.c")
add_executable(yett-init ${guest_sources} ${guest_base})
target_include_directories(yett-init PRIVATE ${PROJECT_BINARY_DIR}/include/base
                                             ${PROJECT_BINARY_DIR}/include/guest)

get_target_property(guest_options yett-init COMPILE_OPTIONS)
list(FILTER guest_options EXCLUDE REGEX "sanitize|coverage|profile")
set_target_properties(
  yett-init PROPERTIES
  COMPILE_OPTIONS "${guest_options};-ffunction-sections;-fdata-sections"
  LINK_OPTIONS "-static-pie;-s;-Wl,-z,relro,-z,now,-z,noexecstack,--gc-sections")

# Both ends of a microVM's file system (guest/vm/wire.h), built in the same way.
file(GLOB vm_sources CONFIGURE_DEPENDS guest/vm/*.c)
add_executable(yett-vm ${vm_sources} ${guest_base})
foreach(property INCLUDE_DIRECTORIES COMPILE_OPTIONS LINK_OPTIONS)
  get_target_property(value yett-init ${property})
  set_target_properties(yett-vm PROPERTIES ${property} "${value}")
endforeach()

set_source_files_properties(
  guest/host/program.c PROPERTIES
  COMPILE_DEFINITIONS
  "GUEST_PROGRAM=\"${PROJECT_BINARY_DIR}/yett-init\";VM_PROGRAM=\"${PROJECT_BINARY_DIR}/yett-vm\""
  OBJECT_DEPENDS "${PROJECT_BINARY_DIR}/yett-init;${PROJECT_BINARY_DIR}/yett-vm")
add_dependencies(guest yett-init yett-vm)
