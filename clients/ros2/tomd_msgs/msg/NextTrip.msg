# Where an agent that is at rest will go next, and when. Times are Unix seconds.

string agent
uint64 seq       # of the posterior that this goes with
float64 t
float64 expires  # disregard this after then, or once a later posterior says tracking
Goal[] goals     # likeliest first; each eta is the walking time
float64 other    # the probability of everywhere else
float64 leaves   # the median time of departure
