# Language level, warnings, hardening and instrumentation, for every target.
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_C_FLAGS_RELEASE "-O2")

add_compile_definitions(_GNU_SOURCE)
add_compile_options(
  -Wall -Wextra -Wconversion -Wno-sign-conversion -Wshadow -Wformat=2 -Wvla -Wstrict-prototypes
  -Wmissing-prototypes -Wimplicit-fallthrough -Wno-missing-field-initializers
  -fPIE -fstack-protector-strong -fstack-clash-protection -fno-strict-aliasing -fno-plt)
add_link_options(-pie -Wl,-z,relro,-z,now,-z,noexecstack,--as-needed)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_compile_options(-fcf-protection)
endif()
if(YETT_WERROR)
  add_compile_options(-Werror)
endif()

if(YETT_FUZZ)
  set(YETT_SANITIZE address,undefined)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()
if(YETT_SANITIZE)
  add_compile_definitions(YETT_SANITIZED)
  add_compile_options(-O1 -g1 -fsanitize=${YETT_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${YETT_SANITIZE})
elseif(YETT_COVERAGE)
  add_compile_definitions(YETT_COVERAGE="${PROJECT_BINARY_DIR}")
  add_compile_options(-O0 --coverage -fprofile-update=atomic)
  add_link_options(--coverage)
elseif(NOT CMAKE_BUILD_TYPE STREQUAL Debug)
  # Level 3 needs GCC 12, and glibc warns of it in every file otherwise.
  if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_C_COMPILER_VERSION VERSION_LESS 12)
    add_compile_options(-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2)
  else()
    add_compile_options(-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3)
  endif()
endif()
