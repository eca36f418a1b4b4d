from .q_module import QModule as QModule
