cmake_minimum_required(VERSION 3.8)
project(tomd_msgs)

find_package(ament_cmake REQUIRED)
find_package(builtin_interfaces REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(std_msgs REQUIRED)
find_package(rosidl_default_generators REQUIRED)

rosidl_generate_interfaces(${PROJECT_NAME}
  msg/Belief.msg msg/Goal.msg msg/Position.msg msg/Posterior.msg msg/Waypoint.msg
  msg/Destination.msg msg/PathPoint.msg msg/PosteriorStamped.msg msg/NextTrip.msg
  DEPENDENCIES builtin_interfaces geometry_msgs std_msgs
)

ament_export_dependencies(rosidl_default_runtime)
ament_package()
