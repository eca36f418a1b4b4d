"""Properties of the source tree as a whole."""

import inspect
from collections import Counter
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGES = sorted(path.parent for path in ROOT.glob("*/py.typed"))
MAX_FILES_PER_DIRECTORY = 16


def find_functions(namespace, module_name):
    for member in vars(namespace).values():
        if isinstance(member, classmethod | staticmethod):
            member = member.__func__
        if inspect.isfunction(member) and member.__module__ == module_name:
            yield member
        elif inspect.isclass(member) and member.__module__ == module_name and member is not namespace:
            yield from find_functions(member, module_name)


@pytest.mark.slow
@pytest.mark.parametrize("package", PACKAGES, ids=lambda path: path.name)
def test_function_annotations_can_be_evaluated(package):
    """Annotations are evaluated on demand, so a name that is imported only for type checking must be quoted."""
    module_names = [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in package.rglob("[!_]*.py")]
    functions = [function for name in module_names for function in find_functions(import_module(name), name)]
    errors = {}
    for function in functions:
        try:
            inspect.signature(function)
        except NameError as error:
            errors[f"{function.__module__}.{function.__qualname__}"] = str(error)
    assert functions
    assert errors == {}


def test_source_directories_are_small():
    file_counts = Counter(path.parent for package in PACKAGES for path in package.rglob("*.py"))
    assert [directory for directory, count in file_counts.items() if count > MAX_FILES_PER_DIRECTORY] == []
