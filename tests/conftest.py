import atexit
import gc
import os

from hypothesis import HealthCheck, settings

from support import ROOT

# Tests share compiled programs with one another and with the commands that they start, but not with the user.
os.environ.setdefault("INFER_CACHE", str(ROOT / ".cache"))
os.environ["INFER_QUIET"] = "1"  # Or what a command prints would depend on how busy the machine is.
gc.set_threshold(200_000, 20, 20)  # As the command does. Tracing makes many objects, and little garbage.
atexit.register(gc.freeze)  # As the command does too, or Python would take seconds to free the tapes one by one.

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
