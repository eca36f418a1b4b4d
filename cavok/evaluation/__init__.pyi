from .metrics import Evaluation as Evaluation
from .metrics import evaluate as evaluate
