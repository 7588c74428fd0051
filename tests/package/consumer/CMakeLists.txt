cmake_minimum_required(VERSION 3.25)
project(rowpool_consumer LANGUAGES CXX)

find_package(rowpool 0.1 REQUIRED)
foreach(program gradients host_tables look_up rotate serve train_step)
  add_executable(${program} ${program}.cc)
  target_compile_features(${program} PRIVATE cxx_std_17)
  target_link_libraries(${program} PRIVATE rowpool::rowpool)
endforeach()
