# What one agent is trying to do. Times are Unix seconds. A field that tomd leaves out is zero, or empty.

uint8 v
string agent
uint64 seq
float64 t
float64 expires       # disregard the posterior after this
string status         # tracking, arrived or lost
string engine         # hivae, autotom or fused
Goal[] goals          # likeliest first
float64 other         # the probability of everything else
Position position     # 0, 0 for an agent known only from text
Waypoint[] waypoints
uint32 pending
Belief[] beliefs
