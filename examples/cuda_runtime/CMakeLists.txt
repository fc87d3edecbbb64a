cmake_minimum_required(VERSION 3.17)
project(cuda_runtime_example CXX)

find_package(CUDAToolkit REQUIRED)
find_package(lastcall REQUIRED)
find_package(Threads REQUIRED)

add_executable(example main.cpp)
target_compile_features(example PRIVATE cxx_std_17)
target_link_libraries(example PRIVATE lastcall::lastcall CUDA::cudart_static Threads::Threads)
