"""What decides the tier of a call: rules, policy and the history of its session."""
