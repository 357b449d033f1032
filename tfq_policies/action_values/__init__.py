"""Action values: the greedy action, the max, and the value of a given action."""
