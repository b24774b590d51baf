# Built on demand, by bench.py.
foreach(program loadgen streams scanners)
  add_executable(${program} EXCLUDE_FROM_ALL ${program}.c)
  target_link_libraries(${program} PRIVATE proxy)
endforeach()
