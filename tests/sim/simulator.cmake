# The simulated GPU. Its fibers and conversions are written for x86-64 with AVX2, and its kernels need a C++ compiler.
find_program(CONVOY_SIM_COMPILER NAMES g++ clang++)
file(STRINGS /proc/cpuinfo host_has_avx2 REGEX " avx2 " LIMIT_COUNT 1)
if(NOT CONVOY_SIM_COMPILER OR NOT host_has_avx2 OR CMAKE_CROSSCOMPILING)
  message(STATUS "The simulated GPU is left out: it needs x86-64 with AVX2, and g++ or clang++")
  return()
endif()

set(sim_sources ${CMAKE_CURRENT_LIST_DIR})
set(sim_folder ${PROJECT_BINARY_DIR}/sim)
file(MAKE_DIRECTORY ${sim_folder}/scratch)

set(compiled_in "")
foreach(name intrinsics.h warpgroup_intrinsics.h kernel.h nvrtc.c)
  file(SHA1 ${sim_sources}/${name} hash)
  string(APPEND compiled_in ${hash})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sim_sources}/${name})
endforeach()
string(SHA1 hash "${compiled_in}")
string(SUBSTRING ${hash} 0 7 hash)
math(EXPR sim_minor_version "100 + 0x${hash}")

# Sanitizers cannot follow fibers, so the simulator is always built without them.
function(add_simulator_library target name version)
  add_library(${target} SHARED ${ARGN})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
                        LIBRARY_OUTPUT_DIRECTORY ${sim_folder})
  target_include_directories(${target} PRIVATE . .. ../src ../include)
  target_compile_definitions(${target} PRIVATE SIM_SCRATCH="${sim_folder}/scratch")
  target_compile_options(${target} PRIVATE -O3 -mavx2 -mfma -mf16c -fno-sanitize=all -fcf-protection=none)
  target_link_options(${target} PRIVATE -fno-sanitize=all)
  target_link_libraries(${target} PRIVATE pthread ${CMAKE_DL_LIBS})
endfunction()

file(GLOB cuda_sources CONFIGURE_DEPENDS sim/cuda/*.c)
add_simulator_library(sim_cuda cuda 1 ${cuda_sources} sim/block.c sim/graph.c sim/matrix.c sim/memory.c sim/module.c
                      sim/stream.c ../src/device/target.c ../src/base/status.c)
add_simulator_library(sim_nvrtc nvrtc 13 sim/nvrtc.c)
target_compile_definitions(sim_nvrtc PRIVATE SIM_COMPILER="${CONVOY_SIM_COMPILER}" SIM_SOURCES="${sim_sources}"
                           SIM_MINOR_VERSION=${sim_minor_version})
# Convoy only needs this one to load.
file(CREATE_LINK libnvrtc.so.13 ${sim_folder}/libnvrtc-builtins.so.13.${sim_minor_version} SYMBOLIC)
add_simulator_library(sim_cudnn cudnn_stand_in 9 sim/cudnn.c ../src/base/dtype.c)
target_link_libraries(sim_cudnn PRIVATE sim_cuda m)
add_custom_target(simulator DEPENDS sim_cuda sim_nvrtc sim_cudnn)

# Runs a unit test on the simulator as NAME_sim[_VARIANT], with any further VARIABLE=VALUE settings.
function(add_simulator_test name variant)
  if(TARGET ${name})
    add_dependencies(${name} simulator)
    add_test(NAME ${name}_sim${variant} COMMAND ${sim_sources}/run ${PROJECT_BINARY_DIR} $<TARGET_FILE:${name}>)
    set_tests_properties(${name}_sim${variant} PROPERTIES SKIP_RETURN_CODE 77 LABELS simulator
                         ENVIRONMENT "CONVOY_TEST_DEVICE=cuda:0;${ARGN}")
  endif()
endfunction()

add_simulator_test(test_device "")
add_simulator_test(test_device _sm_75 SIM_ARCHITECTURE=sm_75)
add_simulator_test(test_device_memory "")
add_simulator_test(test_device_threads "")
add_simulator_test(test_operators "")
add_simulator_test(test_huge "")
add_simulator_test(test_tensor_convs "")
add_simulator_test(test_cudnn "" CONVOY_CUDNN=${sim_folder}/libcudnn_stand_in.so.9)
add_simulator_test(test_conv "")
add_simulator_test(test_conv_properties "")
add_simulator_test(test_model "")
add_simulator_test(test_model_shapes "" SIM_PROCESSORS=2)
add_simulator_test(test_gpu "" SIM_GPUS=2)

foreach(name test_checks test_failures)
  add_executable(${name} sim/${name}.c)
  target_link_libraries(${name} PRIVATE convoy_testing)
  add_simulator_test(${name} "")
endforeach()
