"""Long horizons: bounds on the optimal value, and a policy that earns the lower one."""
