# One CTest entry for each file of tests, and the fuzzers.
enable_testing()

pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
file(GLOB c_tests CONFIGURE_DEPENDS tests/unit/*_test.c)
foreach(source IN LISTS c_tests)
  get_filename_component(name "${source}" NAME_WE)
  add_executable(${name} "${source}")
  target_link_libraries(${name} PRIVATE core PkgConfig::CMOCKA)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600)
endforeach()

file(GLOB scripts CONFIGURE_DEPENDS tests/e2e/test_*.py tests/unit/*_spec.lua)
foreach(source IN LISTS scripts)
  get_filename_component(name "${source}" NAME_WE)
  add_test(NAME ${name} COMMAND "${PROJECT_SOURCE_DIR}/tests/run-file" "${source}"
           WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
  set_tests_properties(${name} PROPERTIES TIMEOUT 600
                       ENVIRONMENT "MOONPOOL_BUILD=${PROJECT_BINARY_DIR}")
  if(source MATCHES "\\.py$")
    # pytest's status when it skips a whole file.
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 5)
  endif()
endforeach()

file(GLOB fuzzers CONFIGURE_DEPENDS tests/fuzz/*_fuzz.c)
foreach(source IN LISTS fuzzers)
  get_filename_component(name "${source}" NAME_WE)
  if(MOONPOOL_SANITIZE)
    add_executable(${name} "${source}")
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  else()
    # Without libFuzzer it is only compiled, so that it cannot rot.
    add_library(${name} OBJECT "${source}")
  endif()
  target_link_libraries(${name} PRIVATE core)
endforeach()

# The benchmark builds this for itself. Here it gets the warnings and the linters.
add_library(timed OBJECT tests/bench/timed.c)
