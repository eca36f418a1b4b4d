from .estimation import FailureEstimate as FailureEstimate
from .estimation import estimate_failure_probability as estimate_failure_probability
from .pipeline import Audit as Audit
from .pipeline import audit as audit
from .post_mortem import PostMortem as PostMortem
from .post_mortem import analyze_failure as analyze_failure
