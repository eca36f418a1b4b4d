"""Jinja environments for the HTML pages."""

import base64
from functools import cache

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined, Template
from matplotlib.figure import Figure

from cavok.drawing.export import encode_figure


@cache
def _get_environment(*packages: str) -> Environment:
    loader = ChoiceLoader([PackageLoader(name) for name in (*packages, "explainers.web")])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment


def load_template(package: str, name: str, *other_packages: str) -> Template:
    """Load a template, which may extend `base.html` and include the other templates of `explainers.web`.

    Args:
        package: The package whose `templates` directory holds the template.
        name: The template's file name.
        *other_packages: Further packages whose templates it includes.

    Returns:
        A template that escapes its variables and raises on undefined ones.
    """
    return _get_environment(package, *other_packages).get_template(name)


def encode_data_url(figure: Figure) -> str:
    """Encode a figure for the `src` attribute of an image.

    Args:
        figure: The figure.

    Returns:
        A `data:` URL with the figure as SVG.
    """
    return f"data:image/svg+xml;base64,{base64.b64encode(encode_figure(figure, 'svg')).decode()}"
