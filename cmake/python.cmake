# The Python package. One extension module, on the stable ABI, serves every CPython from 3.11 on.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

# The build folder gets a package that can be imported, whose Python files are links to their sources.
set(package_folder ${PROJECT_BINARY_DIR}/python/convoy)
file(MAKE_DIRECTORY ${package_folder})
file(GLOB package_files CONFIGURE_DEPENDS python/convoy/*.py python/convoy/*.pyi python/convoy/py.typed)
foreach(file IN LISTS package_files)
  get_filename_component(name ${file} NAME)
  file(CREATE_LINK ${file} ${package_folder}/${name} SYMBOLIC)
endforeach()

file(GLOB extension_sources CONFIGURE_DEPENDS python/native/*.c)
add_library(convoy_python MODULE ${extension_sources})
target_compile_definitions(convoy_python PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(convoy_python PRIVATE convoy_shared Python::Module)
set_target_properties(convoy_python PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so
                                               LIBRARY_OUTPUT_DIRECTORY ${package_folder})

if(SKBUILD)
  # A wheel cannot hold links, so the library has one name there. Its search path leads to NVIDIA's wheels beside it.
  set_target_properties(convoy_python convoy PROPERTIES INSTALL_RPATH $ORIGIN)
  set_property(TARGET convoy_shared PROPERTY VERSION)
  set_property(TARGET convoy_shared PROPERTY INSTALL_RPATH $ORIGIN/../nvidia/cu13/lib $ORIGIN/../nvidia/cuda_nvrtc/lib
                                                           $ORIGIN/../nvidia/cudnn/lib)
  install(TARGETS convoy_python convoy DESTINATION convoy)
  install(TARGETS convoy_shared LIBRARY DESTINATION convoy NAMELINK_SKIP)
endif()
