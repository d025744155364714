"""What is kept about each agent, and the rules by which its events become trips and episodes."""
