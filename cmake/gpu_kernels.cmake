# GPU kernels are compiled at run time, so the library carries them as text.
file(GLOB gpu_kernel_files CONFIGURE_DEPENDS kernels/*.h kernels/gpu/*.h kernels/gpu/*.cu)
list(JOIN gpu_kernel_files "," gpu_kernel_list)
set(embedded_source ${PROJECT_BINARY_DIR}/generated/embedded.c)
add_custom_command(
  OUTPUT ${embedded_source}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${embedded_source} -DROOT=${PROJECT_SOURCE_DIR}/kernels -DFILES=${gpu_kernel_list}
          -DPREFIX=cv_embedded -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${gpu_kernel_files} cmake/embed.cmake
  COMMENT "Embedding the GPU kernels"
  VERBATIM)
target_sources(convoy_objects PRIVATE ${embedded_source})

# It carries the small program in which hiprtc runs as well, so that nothing else needs installing.
add_executable(hiprtc_worker src/device/gpu/hip/worker/main.c)
target_include_directories(hiprtc_worker PRIVATE include src)
target_compile_options(hiprtc_worker PRIVATE -fno-sanitize=all)
target_link_options(hiprtc_worker PRIVATE -fno-sanitize=all -s)
target_link_libraries(hiprtc_worker PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(hiprtc_worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/generated)
set(worker_source ${PROJECT_BINARY_DIR}/generated/worker.c)
add_custom_command(
  OUTPUT ${worker_source}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${worker_source} -DROOT=${PROJECT_BINARY_DIR} -DFILES=$<TARGET_FILE:hiprtc_worker>
          -DPREFIX=cv_worker -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS hiprtc_worker cmake/embed.cmake
  COMMENT "Embedding the hiprtc worker"
  VERBATIM)
target_sources(convoy_objects PRIVATE ${worker_source})
