from .base import Policy as Policy
from .loading import load_policy as load_policy
