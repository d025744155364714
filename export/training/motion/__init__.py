"""Training the motion model, which is HiVAE for a people tracker's tracks."""
