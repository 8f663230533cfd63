"""Checks for derivatives, rules and backends. Each raises `AssertionError` with the cause."""

from undertow.testing.backends import check_backend
from undertow.testing.benchmarks import benchmark
from undertow.testing.cases import Scenario, scenarios
from undertow.testing.gradients import check_grads
from undertow.testing.rules import check_rule

__all__ = ["Scenario", "benchmark", "check_backend", "check_grads", "check_rule", "scenarios"]
