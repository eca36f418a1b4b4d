"""Resolution of the explainers to score, from functions, import paths and registered names."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from cavok.errors import CavokError, UnknownNameError
from cavok.utils import plugins
from explainers.bench.protocol import AGENT_RANKER, ATTRIBUTOR, COUNTERFACTUAL, KINDS, STEP_RANKER, SURROGATE

TRUTH = "truth"
UPPER_BOUND_NAMES = (TRUTH, "truth-by-factor", "teacher")
"""The references that are given the answer, and so are never ranked against the other explainers."""
REFERENCE_NAMES = (
    *UPPER_BOUND_NAMES,
    "random",
    "constant",
    "policy-blind",
    "plain-gradient",
    "group-occlusion",
    "scripted-baseline",
)
"""The explainers that tasks include for comparison."""
_KINDS_BY_SECOND_PARAMETER = {"originals": COUNTERFACTUAL, "trajectories": STEP_RANKER, "teams": AGENT_RANKER}

type ExplainerSource = str | Callable[..., Any]
type ExplainerSources = Mapping[str, ExplainerSource] | Iterable[ExplainerSource]


@dataclass(frozen=True)
class ExplainerSpec:
    """An explainer to score.

    Attributes:
        name: Its name in the results.
        kind: One of `KINDS`.
        source: The function, or its import path as `module:attribute`. It is None for `truth` if the task supplies it.
    """

    name: str
    kind: str
    source: ExplainerSource | None


def list_registered_explainers() -> list[ExplainerSpec]:
    """Return the explainers in the entry-point groups of all kinds, such as `cavok.attributors`."""
    return [
        ExplainerSpec(name, kind, entry_point.value)
        for kind in KINDS
        for name, entry_point in plugins.get_entry_points(f"{kind}s").items()
    ]


def resolve_explainers(sources: ExplainerSources, kind: str | None = None) -> list[ExplainerSpec]:
    """Resolve explainers that a user specified.

    Args:
        sources: Functions, `module:attribute` paths or registered names, optionally keyed by their names in the
            results.
        kind: One of `KINDS`. If None, a function's kind follows from the names of its parameters, and a registered
            name selects the explainers of all kinds that have it.

    Returns:
        The explainers, in the order of `sources`.

    Raises:
        UnknownNameError: If a name is not registered.
        CavokError: If a source cannot be imported or is not callable, or if two functions have the same name.
    """
    specs = []
    for name, source in _assign_names(sources).items():
        if isinstance(source, str) and ":" not in source:
            specs += _find_registered(source, kind)
            continue
        function = plugins.import_object(source) if isinstance(source, str) else source
        if not callable(function):
            raise CavokError(f"The explainer {name} is not a function; got {function!r:.60}.")
        specs.append(ExplainerSpec(name, kind or _infer_kind(function), source))
    return specs


def _assign_names(sources: ExplainerSources) -> Mapping[str, ExplainerSource]:
    if isinstance(sources, Mapping):
        return sources
    source_list = [sources] if isinstance(sources, str) or callable(sources) else list(sources)
    sources_by_name = {
        source if isinstance(source, str) else getattr(source, "__name__", type(source).__name__): source
        for source in source_list
    }
    if len(sources_by_name) < len(set(source_list)):
        raise CavokError("Two explainer functions have the same name. Pass a dict from names to functions instead.")
    return sources_by_name


def _find_registered(name: str, kind: str | None) -> list[ExplainerSpec]:
    candidates = [spec for spec in list_registered_explainers() if kind in (None, spec.kind)]
    matches = [spec for spec in candidates if spec.name == name]
    if not matches:
        choices = dict.fromkeys(spec.name for spec in candidates)
        raise UnknownNameError(kind or "explainer", name, choices, hint="An import path has the form module:attribute.")
    return matches


def _infer_kind(function: Callable[..., Any]) -> str:
    try:
        parameter_names = list(inspect.signature(function).parameters)
    except ValueError:
        # Some built-in callables have no signature.
        return ATTRIBUTOR
    first_name, second_name, *_ = *parameter_names, "", ""
    return SURROGATE if first_name == "teacher" else _KINDS_BY_SECOND_PARAMETER.get(second_name, ATTRIBUTOR)
