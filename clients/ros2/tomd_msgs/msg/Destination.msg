string id
string name
float64 p
geometry_msgs/Point position
float64 eta       # seconds
PathPoint[] path  # where the person will be, given this goal
