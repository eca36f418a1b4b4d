import pytest
from pettingzoo.test import parallel_api_test

from cavok import CavokError
from explainers.audit.shield import ShieldWrapper
from sepenv import sector_v0

HOLD = 1


def create_env(**options):
    return ShieldWrapper(sector_v0.parallel_env(scenario="cross", aircraft=4), **options)


def select_allowed_action(info):
    return HOLD if info["action_mask"][HOLD] else int(info["action_mask"].argmax())


@pytest.mark.parametrize(
    ("enforce", "uses_masks", "has_conflict"), [(False, False, True), (False, True, False), (True, False, False)]
)
def test_shield_wrapper_prevents_conflicts_by_masks_or_by_overrides(enforce, uses_masks, has_conflict):
    env = create_env(enforce=enforce)
    _, infos = env.reset(seed=0)
    while env.agents:
        actions = {agent: select_allowed_action(infos[agent]) if uses_masks else HOLD for agent in env.agents}
        disallowed_agents = {agent for agent, action in actions.items() if not infos[agent]["action_mask"][action]}
        *_, infos = env.step(actions)
        overridden_agents = {agent for agent, info in infos.items() if "override" in info}
        assert overridden_agents == (disallowed_agents if enforce else set())
    assert (env.unwrapped.episode_metrics["conflicts"] > 0) == has_conflict


def test_shield_wrapper_passes_the_parallel_api_test():
    parallel_api_test(create_env(), num_cycles=300)


def test_shield_wrapper_rejects_invalid_input():
    with pytest.raises(CavokError, match="parallel_env"):
        ShieldWrapper(sector_v0.env())
    env = create_env()
    env.reset(seed=0)
    with pytest.raises(CavokError, match="no action for aircraft_1"):
        env.step({"aircraft_0": HOLD})
    with pytest.raises(CavokError, match="aircraft_1"):
        env.step({"aircraft_0": HOLD, "aircraft_1": 1.5})
