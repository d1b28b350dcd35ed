# It links the library's objects, since it calls cuDNN and the driver directly.
add_executable(bench_layers cases.c main.c report.c rig.c shapes.c)
target_link_libraries(bench_layers PRIVATE convoy_objects)
set_target_properties(bench_layers PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
