cmake_minimum_required(VERSION 3.22)
project(convoy VERSION 0.1.0 LANGUAGES C)

option(CONVOY_TESTS "Build the tests" OFF)
set(CONVOY_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize takes them")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow $<$<COMPILE_LANGUAGE:C>:-Wmissing-prototypes>)
# Members that an initialiser leaves out are zero, and are meant to be.
add_compile_options(-Wno-missing-field-initializers)
if(CONVOY_SANITIZE)
  add_compile_options(-g -fsanitize=${CONVOY_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${CONVOY_SANITIZE})
endif()

# The library's objects, with its inner headers. The libraries are made of them, and unit tests link them directly.
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
add_library(convoy_objects OBJECT ${library_sources})
target_include_directories(convoy_objects PUBLIC include src . ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(convoy_objects PUBLIC m pthread ${CMAKE_DL_LIBS})

include(cmake/gpu_kernels.cmake)
include(cmake/cpu_kernels.cmake OPTIONAL)
include(cmake/onnx.cmake OPTIONAL)
include(cmake/products.cmake OPTIONAL)

if(CONVOY_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench/layers bench_layers_objects)
endif()
