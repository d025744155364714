float64 t
float64 lat
float64 lon
