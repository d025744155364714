# A made-up hall of 24 by 14 m, with four ways out, a café behind a wall, a desk, a bench, a kiosk and pillars.
image: map.png
mode: trinary
resolution: 0.1
origin: [-1.0, -1.0, 0.0]
negate: 0
occupied_thresh: 0.65
free_thresh: 0.196
