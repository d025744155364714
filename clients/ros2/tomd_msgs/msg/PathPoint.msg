builtin_interfaces/Time stamp
geometry_msgs/Point position
float64 radius  # metres; it holds the person 90% of the time
