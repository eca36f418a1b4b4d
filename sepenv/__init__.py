"""Aircraft separation. The tasks are specified in `sepenv.sector_v0` and `sepenv.free_flight_v0`."""

from pathlib import Path

from cavok.wrappers.registration import register_pettingzoo_env

POLICIES = Path(__file__).parent / "policies"

register_pettingzoo_env("sepenv.sector_v0")
register_pettingzoo_env("sepenv.free_flight_v0")
