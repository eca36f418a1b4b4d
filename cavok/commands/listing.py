"""`cavok list`."""

from cavok.commands.options import AsJson
from cavok.commands.output import print_json


def list_components(as_json: AsJson = False) -> None:
    """List the environments, scenarios, recipes, policies and explainers."""
    components = _collect_components()
    if as_json:
        print_json(components)
        return
    for category, names in components.items():
        if isinstance(names, dict):
            lines = [f"{env_name}: {', '.join(entries)}" for env_name, entries in names.items()]
        else:
            lines = [", ".join(names)]
        for index, line in enumerate(lines):
            label = category if index == 0 else ""
            print(f"{label:<17}{line}")


def _collect_components() -> dict[str, list[str] | dict[str, list[str]]]:
    """Return the installed names by category. Scenarios and baselines are grouped by environment."""
    from cavok.env.base import Task
    from cavok.policy.loading import get_baseline_factories, list_builtin_policies
    from cavok.utils import plugins

    env_names = sorted(plugins.get_entry_points("environments"))
    scenario_classes = {name: type(Task(name).get_spec().settings.scenario) for name in env_names}
    plugin_groups = (
        "networks",
        "explainers",
        "attributors",
        "surrogates",
        "counterfactuals",
        "step_rankers",
        "agent_rankers",
    )
    return {
        "environments": env_names,
        "scenarios": {name: list(scenario_classes[name].list_builtin_files()) for name in env_names},
        "recipes": list(plugins.list_builtin_files("recipes", ".yaml")),
        "policies": list(list_builtin_policies()),
        "baselines": {name: list(get_baseline_factories(name)) for name in env_names},
        **{group: sorted(plugins.get_entry_points(group)) for group in plugin_groups},
        "suites": list(plugins.list_builtin_files("suites", ".yaml")),
    }
