from .certificate import Certificate as Certificate
from .certificate import certify as certify
from .extraction import extract_rules as extract_rules
from .extraction import rule_around as rule_around
from .geometry.partition import TooManyRegions as TooManyRegions
from .geometry.polytope import Polytope as Polytope
from .region import Region as Region
from .ruleset import RuleSet as RuleSet
