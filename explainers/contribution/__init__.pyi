from .measurement import measure_contributions as measure_contributions
from .result import Contributions as Contributions
