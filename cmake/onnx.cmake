# The reader of ONNX files: protobuf-c, linked statically, and the tables that it makes from our own schema.
find_program(PROTOC_C protoc-c REQUIRED)
find_library(PROTOBUF_C_LIBRARY libprotobuf-c.a REQUIRED)

set(onnx_generated ${PROJECT_BINARY_DIR}/generated/onnx)
file(MAKE_DIRECTORY ${onnx_generated})
add_custom_command(
  OUTPUT ${onnx_generated}/schema.pb-c.c ${onnx_generated}/schema.pb-c.h
  COMMAND ${PROTOC_C} --proto_path=${PROJECT_SOURCE_DIR}/src/onnx --c_out=${onnx_generated} schema.proto
  DEPENDS src/onnx/schema.proto
  VERBATIM)
target_sources(convoy_objects PRIVATE ${onnx_generated}/schema.pb-c.c ${onnx_generated}/schema.pb-c.h)
target_link_libraries(convoy_objects PUBLIC ${PROTOBUF_C_LIBRARY})
