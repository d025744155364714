"""What the daemon measures about itself."""
