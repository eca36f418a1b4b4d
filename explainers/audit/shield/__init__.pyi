from .action_filter import ActionFilter as ActionFilter
from .overrides import Override as Override
from .policy import Shield as Shield
from .wrapper import ShieldWrapper as ShieldWrapper
