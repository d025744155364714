"""Events and the time in, posteriors out. Nothing here opens a socket."""
