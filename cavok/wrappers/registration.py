"""Registration of environments with PettingZoo and Gymnasium."""

import gymnasium
import pettingzoo


def register_pettingzoo_env(module: str, *, single: bool = False) -> None:
    """Register the module `package.name_v0` in PettingZoo's AEC and parallel registries as `package/name-v0`.

    Args:
        module: The name of a module that defines `env` and `parallel_env`.
        single: Whether to register its function `single_env` with Gymnasium too.
    """
    env_id = module.replace(".", "/").replace("_v", "-v")
    pettingzoo.register("aec", env_id, f"{module}:env")
    pettingzoo.register("parallel", env_id, f"{module}:parallel_env")
    if single:
        gymnasium.register(env_id, f"{module}:single_env")
