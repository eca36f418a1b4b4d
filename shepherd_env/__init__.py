"""Two environments in which dogs herd sheep. `shepherd_env.shepherd_v0` and `shepherd_env.herding_v0` specify them."""

from pathlib import Path

from cavok.wrappers.registration import register_pettingzoo_env

POLICIES = Path(__file__).parent / "policies"

register_pettingzoo_env("shepherd_env.shepherd_v0", single=True)
register_pettingzoo_env("shepherd_env.herding_v0", single=True)
