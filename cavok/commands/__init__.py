"""The `cavok` command. Each subcommand imports what it needs when it runs, so that `--help` is fast."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
