string text
float64 p
