from .env.base import BatchEnv as BatchEnv
from .env.base import Task as Task
from .env.step import Step as Step
from .errors import CavokError as CavokError
from .evaluation.metrics import evaluate as evaluate
from .policy.base import Policy as Policy
from .policy.loading import load_policy as load_policy
from .wrappers.fixed_agents import roster_env as roster_env
from .wrappers.vector import vector_env as vector_env

__version__: str
