"""Generation of standalone Python and C source code from a rule base.

To prevent code injection, a name appears in the code only as a sanitized identifier or as an escaped string.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from explainers.ripple.model.kernel import OPERATORS
from explainers.ripple.model.rule_base import RuleBase
from explainers.ripple.model.schema import Schema

_MAX_IDENTIFIER_NAME_LENGTH = 40
_HEADER_COMMENT = """Ripple-down rules, exported by cavok.

decide() takes one value for each of ATTRIBUTES, in that order and in their units. For each of CONTROLS it gives
the index of a setting, or -1 where a patch leaves the choice to its policy. SETTINGS has the number that each
index stands for. In each function the first rule that holds decides, and the last is the default."""


class _ReturnStatement(NamedTuple):
    """One rule of a decision list. `condition` is empty for the default rule."""

    condition: str
    action_index: int
    rule_number: int


class _Program:
    """The identifiers and expressions that the Python and C generators share."""

    def __init__(self, rules: RuleBase) -> None:
        self._rules = rules
        schema = rules.schema
        self.attribute_constants = [f"A{suffix.upper()}" for suffix in _create_identifiers(schema.attribute_names)]
        control_suffixes = _create_identifiers(schema.control_names)
        self.function_names = [
            [f"stage{stage_suffix}_control{control_suffix}" for control_suffix in control_suffixes]
            for stage_suffix in _create_identifiers(schema.stage_names)
        ]
        self.stage_expression = self._build_stage_expression(schema)

    def iterate_functions(self, and_operator: str) -> Iterator[tuple[str, list[_ReturnStatement]]]:
        """Yield the name and the statements of each knowledge base's function."""
        for (stage_index, control_index), knowledge_base in self._rules.knowledge_bases.items():
            statements = []
            for rule_number, conditions in knowledge_base.iterate_decision_list():
                comparisons = [
                    f"x[{self.attribute_constants[column]}] {OPERATORS[operator_code]} {threshold!r}"
                    for column, operator_code, threshold in conditions
                ]
                action_index = int(knowledge_base.nodes["conclusion"][rule_number])
                statements.append(_ReturnStatement(and_operator.join(comparisons), action_index, rule_number))
            yield self.function_names[stage_index][control_index], statements

    def _build_stage_expression(self, schema: Schema) -> str:
        if schema.stages is None or len(schema.stages.values) == 1:
            return "0"
        constant = self.attribute_constants[schema.get_attribute_index(schema.stages.name)]
        boundaries = schema.stages.boundaries.tolist()
        # The expression counts down from the last stage, so that NaN selects it, as it does in the rule base.
        return " - ".join([str(len(boundaries)), *(f"(x[{constant}] <= {boundary!r})" for boundary in boundaries)])


def generate_python(rules: RuleBase) -> str:
    """Generate a Python module that imports nothing.

    Args:
        rules: The rule base.

    Returns:
        ASCII source code that defines `decide`, `ATTRIBUTES`, `CONTROLS` and `SETTINGS`.
    """
    program = _Program(rules)
    schema = rules.schema
    lines = [
        f'"""{_HEADER_COMMENT}\n"""\n',
        f"ATTRIBUTES = {schema.attribute_names!a}",
        f"CONTROLS = {schema.control_names!a}",
        f"SETTINGS = {[list(map(float, control.values)) for control in schema.controls]}\n",
        *(f"{constant} = {index}" for index, constant in enumerate(program.attribute_constants)),
    ]
    for function_name, statements in program.iterate_functions(" and "):
        lines.append(f"\n\ndef {function_name}(x):")
        for condition, action_index, rule_number in statements:
            guard = f"if {condition}:\n        " if condition else ""
            lines.append(f"    {guard}return {action_index}  # rule {rule_number}")
    lines += [
        "\n\nRULES = [",
        *(f"    [{', '.join(names)}]," for names in program.function_names),
        "]",
        "\n\ndef decide(x):",
        "    x = [float(value) for value in x]",
        f"    return [control(x) for control in RULES[{program.stage_expression}]]\n",
    ]
    return "\n".join(lines)


def generate_c(rules: RuleBase) -> str:
    """Generate a C99 file that includes no headers. As in the paper, each rule is one if-statement.

    Args:
        rules: The rule base.

    Returns:
        ASCII source code that defines `decide`, `ATTRIBUTES`, `CONTROLS` and `SETTINGS`.
    """
    program = _Program(rules)
    schema = rules.schema
    value_rows = ", ".join(
        f"{{{', '.join(repr(float(value)) for value in control.values)}}}" for control in schema.controls
    )
    lines = [
        f"/* {_HEADER_COMMENT} */\n",
        f"enum {{ {', '.join(program.attribute_constants)}, ATTRIBUTE_COUNT }};",
        f"enum {{ CONTROL_COUNT = {len(schema.controls)} }};",
        f"const char *const ATTRIBUTES[ATTRIBUTE_COUNT] = {{{_format_c_strings(schema.attribute_names)}}};",
        f"const char *const CONTROLS[CONTROL_COUNT] = {{{_format_c_strings(schema.control_names)}}};",
        f"const double SETTINGS[CONTROL_COUNT][{max(schema.action_sizes)}] = {{{value_rows}}};",
    ]
    for function_name, statements in program.iterate_functions(" && "):
        lines.append(f"\nstatic int {function_name}(const double *x)\n{{")
        if len(statements) == 1:
            # This suppresses the compiler's warning about an unused parameter.
            lines.append("    (void)x;")
        for condition, action_index, rule_number in statements:
            guard = f"if ({condition}) " if condition else ""
            lines.append(f"    {guard}return {action_index}; /* rule {rule_number} */")
        lines.append("}")
    lines += [
        "\nstatic int (*const RULES[][CONTROL_COUNT])(const double *) = {",
        *(f"    {{{', '.join(names)}}}," for names in program.function_names),
        "};\n\nvoid decide(const double *x, int *settings)\n{",
        f"    const int stage = {program.stage_expression};",
        "    for (int control = 0; control < CONTROL_COUNT; control++) settings[control] = RULES[stage][control](x);",
        "}\n",
    ]
    return "\n".join(lines)


def _create_identifiers(names: Sequence[str]) -> list[str]:
    """Create an identifier suffix for each name: its index, for uniqueness, then its ASCII letters and digits."""
    identifiers = []
    for index, name in enumerate(names):
        sanitized_name = re.sub("[^a-z0-9]+", "_", name.lower()).strip("_")[:_MAX_IDENTIFIER_NAME_LENGTH]
        identifiers.append(f"{index}_{sanitized_name}".rstrip("_"))
    return identifiers


def _escape_c_byte(byte: int) -> str:
    return chr(byte) if re.match(rb"[A-Za-z0-9 _.,:-]", bytes([byte])) else f"\\{byte:03o}"


def _format_c_strings(texts: Sequence[str]) -> str:
    escaped_texts = ["".join(map(_escape_c_byte, text.encode(errors="replace"))) for text in texts]
    return ", ".join(f'"{text}"' for text in escaped_texts)
