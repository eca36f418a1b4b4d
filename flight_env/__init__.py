"""The flight environment: a Cessna flies a circuit in JSBSim. `flight_env.flight_v0` specifies the task."""

from pathlib import Path

from cavok.wrappers.registration import register_pettingzoo_env

POLICIES = Path(__file__).parent / "policies"

register_pettingzoo_env("flight_env.flight_v0", single=True)
