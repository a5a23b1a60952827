"""The way back from the exporters: from a script or a manifest to processes, then servers, then deployments."""
