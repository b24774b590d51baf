# Adds the label "threads", which CI runs under TSan, to a test whose source matches the pattern.
add_custom_target(threaded_tests)
function(yett_label_threads test target source pattern)
  file(STRINGS ${source} matches REGEX ${pattern} LIMIT_COUNT 1)
  if(matches)
    set_property(TEST ${test} APPEND PROPERTY LABELS threads)
    add_dependencies(threaded_tests ${target})
  endif()
endfunction()

# tests/unit/FOLDER/NAME_test.c is a cmocka program, linked with FOLDER's library and with the
# other C files beside it.
if(YETT_TESTS)
  pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)
  file(GLOB folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/unit unit/*/)
  foreach(folder IN LISTS folders)
    if(NOT IS_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/unit/${folder})
      continue()
    endif()
    file(GLOB programs CONFIGURE_DEPENDS unit/${folder}/*_test.c)
    file(GLOB helpers CONFIGURE_DEPENDS unit/${folder}/*.c)
    list(FILTER helpers EXCLUDE REGEX "_test\\.c$")
    add_library(${folder}_support STATIC unit/unit.h ${helpers})
    set_target_properties(${folder}_support PROPERTIES LINKER_LANGUAGE C)
    target_include_directories(${folder}_support PUBLIC unit)
    target_link_libraries(${folder}_support PUBLIC ${folder} PkgConfig::cmocka)
    foreach(source IN LISTS programs)
      cmake_path(GET source STEM stem)
      add_executable(${folder}_${stem} ${source})
      target_link_libraries(${folder}_${stem} PRIVATE ${folder}_support)
      add_test(NAME ${folder}_${stem} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
               COMMAND unshare --map-root-user --net ${CMAKE_CURRENT_SOURCE_DIR}/unit/with-loopback
                       ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:${folder}_${stem}>)
      set_tests_properties(${folder}_${stem} PROPERTIES LABELS unit TIMEOUT 120)
      yett_label_threads(${folder}_${stem} ${folder}_${stem} ${source} pthread_create)
    endforeach()
  endforeach()
endif()

# Each tests/e2e/test_NAME.py is the test e2e_NAME. ctest runs several at once, each in its own
# network namespace. The cases marked slow make one test of their own, which starts first and sleeps
# beside the others.
function(yett_pytest name)
  add_test(NAME ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
           COMMAND /usr/bin/python3 -m pytest -q ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS e2e TIMEOUT 600
                       ENVIRONMENT YETT=$<TARGET_FILE:yett>)
endfunction()

if(YETT_TESTS)
  file(GLOB files CONFIGURE_DEPENDS e2e/test_*.py)
  list(FILTER files EXCLUDE REGEX "/test_api_sdk_suite\\.py$") # It needs the SDK's source.
  foreach(source IN LISTS files)
    string(REGEX REPLACE ".*/test_(.*)\\.py$" "e2e_\\1" name ${source})
    yett_pytest(${name} -m "not slow and not vm and not deploy" ${source})
    yett_label_threads(${name} yett ${source} "\"workers\": [^01]|workers=[^01]|[.]reload[(]")
    if(NOT DEFINED ENV{CI})
      # pytest's status when a whole file is skipped for want of a program.
      set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 5)
    endif()
  endforeach()
  yett_pytest(e2e_slow -m slow --numprocesses 8)
  set_tests_properties(e2e_slow PROPERTIES COST 1000 LABELS "e2e;once")
  # These spend their time in other programs, so they run without sanitizers.
  foreach(name api_clients clients clients_packages docs docs_guides docs_reference
               docs_schema image_boundary package report sandbox_gvisor secrets_aws soak watch
               watch_questions)
    set_tests_properties(e2e_${name} PROPERTIES LABELS "e2e;once")
  endforeach()
  # So do these, and they take too long for ./dev test.
  foreach(name agents_real api_scale image_interop image_packages microvm microvm_api
               microvm_boundary microvm_failures microvm_snapshot
               package_age report_scale sandbox_git_everyday sandbox_git_planted)
    set_tests_properties(e2e_${name} PROPERTIES LABELS "e2e;once;long" COST 500)
  endforeach()
endif()

# tests/fuzz/NAME_fuzz.c is a libFuzzer target, with seeds in tests/fuzz/seeds/NAME.
if(YETT_FUZZ)
  file(GLOB fuzzers CONFIGURE_DEPENDS fuzz/*_fuzz.c)
  foreach(source IN LISTS fuzzers)
    cmake_path(GET source STEM stem)
    add_executable(${stem} ${source})
    target_link_libraries(${stem} PRIVATE cli)
    target_link_options(${stem} PRIVATE -fsanitize=fuzzer)
  endforeach()
endif()
