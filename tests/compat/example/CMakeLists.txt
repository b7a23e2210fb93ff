cmake_minimum_required(VERSION 3.22)
project(my_moe LANGUAGES CXX)

find_package(starmoe 0.1 REQUIRED)
add_executable(my_moe main.cc)
target_link_libraries(my_moe PRIVATE starmoe::starmoe)
