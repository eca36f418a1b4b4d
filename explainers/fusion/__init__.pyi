from .pipeline import Fusion as Fusion
from .pipeline import FusionOptions as FusionOptions
from .pipeline import fuse as fuse
from .powsa import Weighting as Weighting
from .weak_areas import WeakAreas as WeakAreas
