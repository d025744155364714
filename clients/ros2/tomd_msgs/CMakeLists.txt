cmake_minimum_required(VERSION 3.8)
project(tomd_msgs)

find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)

rosidl_generate_interfaces(${PROJECT_NAME} msg/Belief.msg msg/Goal.msg msg/Position.msg msg/Posterior.msg msg/Waypoint.msg)

ament_export_dependencies(rosidl_default_runtime)
ament_package()
