from .paired import Comparison as Comparison
from .paired import compare_policies as compare_policies
