cmake_minimum_required(VERSION 3.26)
project(vknorm LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

set(KOMPUTE ${CMAKE_BINARY_DIR}/kompute)
execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_SOURCE_DIR}/native/fetch_kompute.py ${KOMPUTE}
                COMMAND_ERROR_IS_FATAL ANY)

if(MINGW)
  # Python's headers detect 64 bits only under MSVC, and Windows has none of GCC's libraries.
  add_compile_definitions(MS_WIN64)
  add_link_options(-static)
endif()

nanobind_add_module(_native STABLE_ABI NB_SUPPRESS_WARNINGS
  native/instance.cpp native/context.cpp native/descriptors.cpp native/order.cpp
  native/queue.cpp native/recorded.cpp native/module.cpp
  ${KOMPUTE}/src/Tensor.cpp ${KOMPUTE}/src/Algorithm.cpp ${KOMPUTE}/src/Sequence.cpp)
target_include_directories(_native SYSTEM PRIVATE ${KOMPUTE}/src/include
  ${KOMPUTE}/external/fmt/include ${KOMPUTE}/external/Vulkan-Headers/include)
# No libvulkan is linked: the loader is opened at run time, so importing never fails.
target_compile_definitions(_native PRIVATE VK_NO_PROTOTYPES VULKAN_HPP_DISPATCH_LOADER_DYNAMIC=1
  KOMPUTE_LOG_LEVEL=6 KOMPUTE_CREATE_PIPELINE_RESULT_VALUE FMT_HEADER_ONLY NOMINMAX)
target_link_libraries(_native PRIVATE ${CMAKE_DL_LIBS})
install(TARGETS _native LIBRARY DESTINATION vknorm/_runtime)

add_custom_target(shaders ALL
  COMMAND ${Python_EXECUTABLE} ${CMAKE_SOURCE_DIR}/tools/build_shaders.py ${CMAKE_BINARY_DIR}/built)
install(DIRECTORY ${CMAKE_BINARY_DIR}/built/_spirv/ DESTINATION vknorm/_spirv)
