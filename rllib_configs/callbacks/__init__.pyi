from .base import ExplainerCallback as ExplainerCallback
from .base import StatefulCallback as StatefulCallback
