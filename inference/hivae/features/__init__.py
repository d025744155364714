"""The evidence for each goal that the network weighs: habits, past routes, inverse planning and kinematics."""
