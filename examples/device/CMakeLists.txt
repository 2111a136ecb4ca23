# First: boldsam export RUN --out listen/model.c
cmake_minimum_required(VERSION 3.13)
project(listen C)

add_library(model STATIC listen/model.c)
target_include_directories(model PUBLIC listen)
target_compile_features(model PUBLIC c_std_99)
if(NOT MSVC)
  target_compile_options(model PRIVATE -O2)
  target_link_libraries(model PUBLIC m)
endif()

add_executable(listen main.c)
target_link_libraries(listen model)
