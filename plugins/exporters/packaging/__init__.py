"""The forms that a launch plan can take: a shell script, manifests, or the commands of a benchmark."""
