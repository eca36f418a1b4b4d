import pathlib

from .algorithms.dqn.algorithm import ArrayDQN as ArrayDQN
from .algorithms.dqn.algorithm import ArrayDQNConfig as ArrayDQNConfig
from .algorithms.ppo.algorithm import ArrayPPO as ArrayPPO
from .algorithms.ppo.algorithm import ArrayPPOConfig as ArrayPPOConfig
from .callbacks.budget import BudgetCallback as BudgetCallback
from .callbacks.fusion import FusionCallback as FusionCallback
from .callbacks.leg import LEGCallback as LEGCallback
from .callbacks.soft_tree import SoftTreeCallback as SoftTreeCallback
from .environment.configuration import use_environment as use_environment
from .environment.multi_agent_env import MultiAgentView as MultiAgentView
from .export.policy import export_policy as export_policy
from .modules.configuration import use_network as use_network
from .modules.transfer import use_transfer as use_transfer
from .runtime.local import no_cluster as no_cluster

RECIPES: pathlib.Path
