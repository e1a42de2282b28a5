cmake_minimum_required(VERSION 3.16)
project(upscale CXX)

set(MODEL_FOLDER "" CACHE PATH "A folder that relay-ops exported. Its headers and libraries serve any other too.")
if(NOT EXISTS "${MODEL_FOLDER}/include/relay_ops.hpp")
  message(FATAL_ERROR "Pass -DMODEL_FOLDER=FOLDER, for a folder that relay-ops build wrote")
endif()

add_executable(upscale upscale.cpp)
target_compile_features(upscale PRIVATE cxx_std_17)
target_include_directories(upscale SYSTEM PRIVATE "${MODEL_FOLDER}/include")
target_link_directories(upscale PRIVATE "${MODEL_FOLDER}/lib")
# The program names no symbol of tvm_runtime, which registers its functions as it loads.
target_link_libraries(upscale PRIVATE -Wl,--no-as-needed tvm_ffi tvm_runtime)
