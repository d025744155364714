string id
string name
float64 p
float64 lat  # lat, lon and eta are 0 when the engine is autotom
float64 lon
float64 eta  # seconds
