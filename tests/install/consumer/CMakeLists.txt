# A user's project, which knows headrace only as an installed package. SOURCE names its one file.
cmake_minimum_required(VERSION 3.18)
project(consumer C)
find_package(headrace 0.1 REQUIRED)
add_executable(classify ${SOURCE})
target_link_libraries(classify PRIVATE headrace::headrace)
