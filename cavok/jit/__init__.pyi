from .decorators import jit_inline as jit_inline
from .decorators import jit_kernel as jit_kernel
from .rng import sample_uniform as sample_uniform
from .rng import sample_uniform_array as sample_uniform_array
from .thread_pool import parallel_for as parallel_for
