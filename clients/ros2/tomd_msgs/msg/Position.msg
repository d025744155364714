float64 lat
float64 lon
