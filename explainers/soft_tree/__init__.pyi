from .distillation import Distillation as Distillation
from .distillation import distil as distil
from .fidelity import Fidelity as Fidelity
from .fitting import TreeFitter as TreeFitter
from .fitting import TreeOptions as TreeOptions
from .tree import Tree as Tree
