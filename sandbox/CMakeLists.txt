# The sandbox helper. It also configures alone, which is all that a cross-compile needs.
cmake_minimum_required(VERSION 3.20)
project(moonpool-sandbox C)
if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  include(../cmake/flags.cmake)
else()
  target_sources(core PRIVATE parcel.c)
endif()

find_path(SECCOMP_INCLUDE_DIR seccomp.h REQUIRED)
find_library(SECCOMP_LIBRARY seccomp REQUIRED)

file(GLOB helper_sources CONFIGURE_DEPENDS *.c)
add_executable(moonpool-sandbox ${helper_sources})
set_target_properties(moonpool-sandbox PROPERTIES
  C_STANDARD 11
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/libexec/moonpool)
target_include_directories(moonpool-sandbox PRIVATE ${SECCOMP_INCLUDE_DIR})
target_link_libraries(moonpool-sandbox PRIVATE ${SECCOMP_LIBRARY})

install(TARGETS moonpool-sandbox DESTINATION libexec/moonpool)

foreach(name retry statx)
  add_library(moonpool-${name} MODULE preload/${name}.c)
  set_target_properties(moonpool-${name} PROPERTIES
    PREFIX ""
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/libexec/moonpool)
  target_link_libraries(moonpool-${name} PRIVATE ${CMAKE_DL_LIBS})
  add_dependencies(moonpool-sandbox moonpool-${name})
  install(TARGETS moonpool-${name} DESTINATION libexec/moonpool)
endforeach()
target_sources(moonpool-retry PRIVATE preload/draft.c)
