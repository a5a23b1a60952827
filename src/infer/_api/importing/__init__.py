"""`infer import`, for what starts a server: finds its model, and writes its deployments as a spec."""
