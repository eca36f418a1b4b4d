from .vec_env import sb3_env as sb3_env
