"""Each engine's flags, and the settings that make its server hold what was planned."""
