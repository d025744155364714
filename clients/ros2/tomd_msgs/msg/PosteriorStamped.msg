# Where one person is heading, on a site in metres. Every time is on the clock of the people tracker.

std_msgs/Header header           # the stamp of the person's newest sighting, and the site's frame
string agent
uint64 seq
builtin_interfaces/Time expires  # disregard the posterior after this
string status                    # tracking, arrived or lost
geometry_msgs/Point position
Destination[] goals              # likeliest first
float64 other                    # the probability of everywhere else
PathPoint[] waypoints            # the best single guess for each time
