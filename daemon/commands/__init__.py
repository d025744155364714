"""What each command does. Nothing else of the daemon may import `clients` or `export`."""
