from .file import Trace as Trace
from .file import record_trace as record_trace
