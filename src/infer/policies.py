"""The built-in policies, to subclass. This module is public: what it exports keeps working in later releases."""

from infer.plugins.policies.continuous.policy import Continuous
from infer.plugins.policies.disaggregated.policy import Disaggregated
from infer.plugins.policies.queueing.queues import Delay
from infer.plugins.policies.static.policy import Static

__all__ = ["Continuous", "Delay", "Disaggregated", "Static"]
