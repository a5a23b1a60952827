"""Fleets: the cheapest replica counts and routing for several traffic classes on several pools."""
