# GPU kernels are compiled at run time, so the library carries them as text.
file(GLOB gpu_kernel_files CONFIGURE_DEPENDS kernels/*.h kernels/gpu/*.h kernels/gpu/*.cu)
list(JOIN gpu_kernel_files "," gpu_kernel_list)
set(embedded_source ${PROJECT_BINARY_DIR}/generated/embedded.c)
add_custom_command(
  OUTPUT ${embedded_source}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${embedded_source} -DROOT=${PROJECT_SOURCE_DIR}/kernels -DFILES=${gpu_kernel_list}
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${gpu_kernel_files} cmake/embed.cmake
  COMMENT "Embedding the GPU kernels"
  VERBATIM)
target_sources(convoy_objects PRIVATE ${embedded_source})
