"""Loading of other libraries' pickled models, on the user's explicit request."""

import os
from pathlib import Path
from typing import Any

from cavok.errors import CavokError, FileFormatError
from cavok.policy.file_format import POLICY_FILE_NAME
from cavok.utils import plugins

PICKLE_PREFIX = "pickle:"
RLLIB_MARKER_FILE = "class_and_ctor_args.pkl"
"""Every RLlib checkpoint has this file."""
_STATISTICS_SEPARATOR = ".zip,"


def is_pickle(path: Path) -> bool:
    """Test whether loading a policy from a path requires unpickling.

    Args:
        path: A file or directory.

    Returns:
        True for another library's model or checkpoint, unless it is a directory that also has a policy file.
    """
    return _get_pickle_kind(path) is not None and not (path / POLICY_FILE_NAME).is_file()


def load_pickled_model(path: Path) -> Any:
    """Unpickle another library's model. This can execute arbitrary code, so the user must have requested it.

    Args:
        path: The model's file or checkpoint directory. `model.zip,vecnormalize.pkl` names a Stable-Baselines3
            model and its normalization statistics.

    Returns:
        A model that `as_policy` accepts.

    Raises:
        CavokError: If a path does not exist.
        FileFormatError: If the format is not supported, or unpickling fails.
    """
    extra_paths = []
    model_name, separator, statistics_name = os.fspath(path).partition(_STATISTICS_SEPARATOR)
    if separator and not path.exists():
        path = Path(f"{model_name}.zip")
        extra_paths.append(Path(os.path.expanduser(statistics_name)))  # noqa: PTH111
    missing_paths = [required_path for required_path in (path, *extra_paths) if not required_path.exists()]
    if missing_paths:
        raise CavokError(f"There is no file or directory at {missing_paths[0]}.")
    kind = _get_pickle_kind(path)
    if kind is None:
        raise FileFormatError(
            f"{path} is not a Stable-Baselines3 .zip, a torch .pt or .pth, or an RLlib checkpoint directory."
        )
    try:
        return plugins.load_entry_point("pickle_readers", kind, "kind of pickle")(path, *extra_paths)
    except CavokError:
        raise
    except Exception as error:  # Unpickling can raise any exception.
        raise FileFormatError(f"{path} cannot be loaded: {type(error).__name__}: {error}") from error


def _get_pickle_kind(path: Path) -> str | None:
    """Return the name of the `cavok.pickle_readers` entry point that reads `path`, or None."""
    if path.is_dir():
        return "rllib" if (path / RLLIB_MARKER_FILE).is_file() else None
    suffix = path.suffix.lower().lstrip(".")
    return suffix if path.is_file() and suffix in plugins.get_entry_points("pickle_readers") else None
