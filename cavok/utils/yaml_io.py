"""Parsing and formatting of YAML 1.2."""

import io
import re
from typing import Any, Self

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.representer import SafeRepresenter

from cavok.errors import FileFormatError

MAX_EXPANDED_NODES = 2_000_000
"""Limit on the number of nodes after alias expansion. A file of the maximum size without aliases stays below it."""
MAX_DEPTH = 100

_TAG_PREFIX = "tag:yaml.org,2002:"
_LEGACY_BOOLEAN = re.compile("yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF")


class _NumberWithText:
    """A number whose `str` is its source text, so that a name such as `010` or `1.10` is not rewritten."""

    text: str

    def __str__(self) -> str:
        return self.text

    def __deepcopy__(self, memo: object) -> Self:
        return self


class _IntWithText(_NumberWithText, int):
    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return int, (int(self),)


class _FloatWithText(_NumberWithText, float):
    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return float, (float(self),)


class _Constructor(SafeConstructor):
    """The YAML 1.2 core schema, which has no timestamps, with the source text of numbers retained."""

    def construct_number(self, node: ScalarNode) -> int | float:
        is_integer = str(node.tag).endswith(":int")
        try:
            value = self.construct_yaml_int(node) if is_integer else self.construct_yaml_float(node)
        except ValueError, IndexError:
            raise MarkedYAMLError(problem=f"{node.value!r:.40} is not a number", problem_mark=node.start_mark) from None
        if repr(value) == node.value:
            return value
        number = _IntWithText(value) if is_integer else _FloatWithText(value)
        number.text = node.value
        return number


class _Representer(SafeRepresenter):
    """Writes no aliases, and quotes the strings that `legacy_booleans` would read as booleans."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> ScalarNode:
        return self.represent_scalar(f"{_TAG_PREFIX}str", text, "'" if _LEGACY_BOOLEAN.fullmatch(text) else None)

    def represent_number(self, number: _NumberWithText) -> ScalarNode:
        return self.represent_scalar(_TAG_PREFIX + ("int" if isinstance(number, int) else "float"), number.text)


_Constructor.add_constructor(f"{_TAG_PREFIX}int", _Constructor.construct_number)
_Constructor.add_constructor(f"{_TAG_PREFIX}float", _Constructor.construct_number)
_Constructor.add_constructor(f"{_TAG_PREFIX}timestamp", _Constructor.construct_yaml_str)
_Constructor.add_constructor(f"{_TAG_PREFIX}value", _Constructor.construct_yaml_str)
_Representer.add_representer(str, _Representer.represent_text)
_Representer.add_representer(_IntWithText, _Representer.represent_number)
_Representer.add_representer(_FloatWithText, _Representer.represent_number)


def parse_yaml(source: bytes | str, origin: object, legacy_booleans: bool = False) -> Any:
    """Parse one YAML 1.2 document.

    Args:
        source: The document.
        origin: The file or option that error messages name.
        legacy_booleans: Whether unquoted `yes`, `no`, `on` and `off` values are booleans, as in RLlib's files.

    Returns:
        The content, as dicts, lists and scalars.

    Raises:
        FileFormatError: If the document is invalid, repeats a key, or exceeds `MAX_EXPANDED_NODES` or `MAX_DEPTH`.
    """
    parser = YAML(typ="safe", pure=True)
    parser.Constructor = _Constructor
    parser.max_depth = MAX_DEPTH
    parser.composer.warn_double_anchors = False
    try:
        root = parser.compose(source)
        if root is None:
            return None
        node_sizes: dict[Node, tuple[int, int] | None] = {}
        _measure_node(root, node_sizes)
        for node in node_sizes:
            if isinstance(node, MappingNode):
                _check_unique_keys(node)
            if legacy_booleans:
                _tag_legacy_booleans(node, is_root=node is root)
        return parser.constructor.construct_document(root)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        if type(error).__name__ == "MaxDepthExceededError":
            raise FileFormatError(f"{origin}{line}: nested too deeply; the limit is {MAX_DEPTH} levels.") from None
        raise FileFormatError(f"{origin}{line}: not valid YAML: {error.problem or error.context}.") from None
    except ReaderError as error:
        raise FileFormatError(f"{origin} is not UTF-8 text: {error.reason} at byte {error.position}.") from None
    except (YAMLError, AssertionError, KeyError, TypeError, ValueError, OverflowError) as error:
        # The library raises built-in errors for an unknown `%YAML` version, `!!bool maybe` and unhashable keys.
        raise FileFormatError(f"{origin}: not valid YAML: {error}.") from None


def format_yaml(content: Any) -> str:
    """Format a YAML document that `parse_yaml` reads back unchanged.

    Args:
        content: Dicts, lists and scalars. The order of keys is retained.

    Returns:
        The document's text.
    """
    writer = YAML(typ="safe", pure=True)
    writer.Representer = _Representer
    writer.default_flow_style = None
    writer.representer.sort_base_mapping_type_on_output = False
    writer.width = 120
    stream = io.StringIO()
    writer.dump(content, stream)
    return stream.getvalue()


def _measure_node(node: Node, node_sizes: dict[Node, tuple[int, int] | None]) -> tuple[int, int]:
    """Return the node count and depth of `node` with aliases expanded, visiting each node once.

    `node_sizes` memoizes the results. It holds None for the nodes on the current path.
    """
    if node in node_sizes:
        size = node_sizes[node]
        if size is None:
            raise MarkedYAMLError(problem="an alias refers to a node that contains it", problem_mark=node.start_mark)
        return size
    node_sizes[node] = None
    if isinstance(node, MappingNode):
        children = [child for pair in node.value for child in pair]
    else:
        children = [] if isinstance(node, ScalarNode) else node.value
    child_sizes = [_measure_node(child, node_sizes) for child in children]
    node_count = 1 + sum(count for count, _ in child_sizes)
    depth = 1 + max((child_depth for _, child_depth in child_sizes), default=0)
    if node_count > MAX_EXPANDED_NODES or depth > MAX_DEPTH:
        problem = f"aliases expand past the limit of {MAX_EXPANDED_NODES:,} values or {MAX_DEPTH} levels"
        raise MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
    node_sizes[node] = (node_count, depth)
    return node_count, depth


def _check_unique_keys(mapping: MappingNode) -> None:
    """Reject a repeated key. The library's check is skipped in a mapping that has a merge key."""
    keys = set()
    for key, _ in mapping.value:
        if isinstance(key, ScalarNode):
            if key.value in keys:
                raise MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            keys.add(key.value)


def _tag_legacy_booleans(node: Node, is_root: bool) -> None:
    """Mark the unquoted YAML 1.1 booleans among the values of `node`. Keys remain strings."""
    if isinstance(node, ScalarNode):
        values = [node] if is_root else []
    else:
        values = [value for _, value in node.value] if isinstance(node, MappingNode) else node.value
    for value in values:
        if isinstance(value, ScalarNode) and value.style is None and _LEGACY_BOOLEAN.fullmatch(value.value):
            value.tag = f"{_TAG_PREFIX}bool"
