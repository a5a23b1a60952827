"""From the chips that a deployment takes, and the tokens that it gives, to money."""
