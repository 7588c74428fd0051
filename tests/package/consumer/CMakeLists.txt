cmake_minimum_required(VERSION 3.25)
project(rowpool_consumer LANGUAGES CXX)

find_package(rowpool 0.1 REQUIRED)
add_executable(train_step train_step.cc)
target_compile_features(train_step PRIVATE cxx_std_17)
target_link_libraries(train_step PRIVATE rowpool::rowpool)
