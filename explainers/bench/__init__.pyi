from .protocol import Decisions as Decisions
from .protocol import FactorScores as FactorScores
from .protocol import NotApplicable as NotApplicable
from .protocol import Teams as Teams
from .protocol import Trajectories as Trajectories
from .results import Results as Results
from .runner import run as run
