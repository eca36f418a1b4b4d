"""One knowledge base: the rules for one control in one stage, with their cornerstones and priority list."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from explainers.ripple.model.kernel import CONDITION_DTYPE, GREATER, NO_RULE, NODE_DTYPE, find_fired_rules, link_nodes

AUTHORS = ("nobody", "person", "ldrdr", "gain")
"""The authors that a rule can have. A default rule by "nobody" is a placeholder, which a learner replaces."""

type EncodedCondition = tuple[int, int, float]
"""An attribute index, an operator code and a threshold."""


@dataclass(frozen=True)
class PriorityList:
    """The attributes that a learner may test, in the order in which it considers them.

    Attributes:
        attributes: Attribute indices, highest priority first.
        scores: The score of each entry of `attributes`.
        pinned_count: The number of leading entries that keep their position regardless of score.
    """

    attributes: tuple[int, ...] = ()
    scores: tuple[int, ...] = ()
    pinned_count: int = 0

    def rank_attributes(self, attributes: Sequence[int], pinned_attributes: Sequence[int] = ()) -> PriorityList:
        """Build a priority list of `attributes`, sorted by their scores in this list.

        Args:
            attributes: Attribute indices. Those that this list lacks have a score of 0.
            pinned_attributes: The attributes to put first. By default, those that are pinned in this list.

        Returns:
            The new list.
        """
        pinned = list(dict.fromkeys(pinned_attributes or self.attributes[: self.pinned_count]))
        scores = dict(zip(self.attributes, self.scores, strict=True))
        unpinned = [attribute for attribute in dict.fromkeys(attributes) if attribute not in pinned]
        unpinned.sort(key=lambda attribute: -scores.get(attribute, 0))
        ranked = (*pinned, *unpinned)
        return PriorityList(ranked, tuple(scores.get(attribute, 0) for attribute in ranked), len(pinned))


@dataclass(frozen=True, eq=False)
class KnowledgeBase:
    """An immutable tree of rules. Rule 0 is the default, and every other rule is an exception to an earlier one.

    Each cornerstone is decided by its own rule, so a new exception can affect only its parent's cornerstone.

    Attributes:
        nodes: One record of `NODE_DTYPE` for each rule.
        conditions: The records of `CONDITION_DTYPE` to which `nodes` refer.
        cornerstones: Shape `(rules, attributes)`. NaN where a value, or the entire case, is unknown.
        authors: Indices into `AUTHORS`, of shape `(rules,)`.
        priorities: The attributes that a learner may test.
    """

    nodes: np.ndarray
    conditions: np.ndarray
    cornerstones: np.ndarray
    authors: np.ndarray
    priorities: PriorityList = PriorityList()

    @classmethod
    def from_default_rule(cls, conclusion: int, cornerstone: np.ndarray, author: str = "nobody") -> KnowledgeBase:
        """Create a knowledge base that has only a default rule.

        Args:
            conclusion: The rule's action index, or `NO_ACTION`.
            cornerstone: The rule's cornerstone, of shape `(attributes,)`.
            author: One of `AUTHORS`.

        Returns:
            The knowledge base.
        """
        nodes = np.array([(0, 0, NO_RULE, NO_RULE, conclusion, NO_RULE)], NODE_DTYPE)
        return cls(nodes, np.empty(0, CONDITION_DTYPE), cornerstone[None].copy(), np.array([AUTHORS.index(author)]))

    def __len__(self) -> int:
        return len(self.nodes)

    @property
    def is_placeholder(self) -> bool:
        """Whether the only rule is a default rule that neither a person nor a learner has set."""
        return len(self) == 1 and self.authors[0] == AUTHORS.index("nobody")

    def append_rules(
        self,
        parents: Sequence[int] | np.ndarray,
        conclusions: Sequence[int] | np.ndarray,
        condition_counts: Sequence[int] | np.ndarray,
        conditions: np.ndarray,
        cornerstones: np.ndarray,
        authors: str | Sequence[str],
    ) -> KnowledgeBase:
        """Append rules, each as the last exception to its parent. The caller must have validated them.

        Args:
            parents: The number of each new rule's parent.
            conclusions: Each new rule's action index.
            condition_counts: Each new rule's number of conditions.
            conditions: The conditions of all new rules, concatenated, as records of `CONDITION_DTYPE`.
            cornerstones: Shape `(new rules, attributes)`.
            authors: One author for all new rules, or one for each.

        Returns:
            A new knowledge base.
        """
        new_nodes = np.zeros(len(parents), NODE_DTYPE)
        new_nodes["parent"] = parents
        new_nodes["conclusion"] = conclusions
        new_nodes["condition_stop"] = len(self.conditions) + np.cumsum(condition_counts)
        new_nodes["condition_start"] = new_nodes["condition_stop"] - condition_counts
        nodes = np.concatenate([self.nodes, new_nodes])
        link_nodes(nodes)
        author_indices = AUTHORS.index(authors) if isinstance(authors, str) else list(map(AUTHORS.index, authors))
        return replace(
            self,
            nodes=nodes,
            conditions=np.concatenate([self.conditions, conditions]),
            cornerstones=np.concatenate([self.cornerstones, cornerstones]),
            authors=np.concatenate([self.authors, np.full(len(new_nodes), author_indices, np.int64)]),
        )

    def find_fired_rules(self, cases: np.ndarray) -> np.ndarray:
        """Find the rule that decides each case.

        Args:
            cases: Shape `(cases, attributes)`.

        Returns:
            The number of the last rule that holds, of shape `(cases,)`.
        """
        roots = np.zeros((1, 1), np.int64)
        stage_indices = np.zeros(len(cases), np.int64)
        return find_fired_rules(self.nodes, self.conditions, roots, stage_indices, cases)[:, 0]

    def get_conditions(self, rule_number: int) -> list[EncodedCondition]:
        """Get the conditions of one rule.

        Args:
            rule_number: The rule.

        Returns:
            Its conditions, without those of its ancestors.
        """
        node = self.nodes[rule_number]
        conditions: list[EncodedCondition] = self.conditions[node["condition_start"] : node["condition_stop"]].tolist()
        return conditions

    def has_cornerstone(self, rule_number: int) -> bool:
        """Test whether a rule has a cornerstone.

        Args:
            rule_number: The rule.

        Returns:
            True if at least one value of its cornerstone is known.
        """
        return not np.isnan(self.cornerstones[rule_number]).all()

    def is_first_exception(self, rule_number: int) -> bool:
        """Test whether a rule is the first exception to its parent.

        Args:
            rule_number: The rule.

        Returns:
            False for the default rule, and for an alternative to an earlier exception.
        """
        parent = self.nodes["parent"][rule_number]
        return bool(parent != NO_RULE and self.nodes["exception"][parent] == rule_number)

    def iterate_exceptions(self, rule_number: int) -> Iterator[int]:
        """Iterate over the direct exceptions to a rule.

        Args:
            rule_number: The parent rule.

        Yields:
            Rule numbers, in order of evaluation.
        """
        exception = int(self.nodes["exception"][rule_number])
        while exception != NO_RULE:
            yield exception
            exception = int(self.nodes["alternative"][exception])

    def traverse_rules(self) -> Iterator[tuple[int, int, bool]]:
        """Traverse the tree depth first, without recursion.

        Yields:
            `(rule_number, depth, is_entering)` twice for each rule: with `is_entering` true before its exceptions,
            and false after them.
        """
        stack = [(0, 0, True)]
        while stack:
            rule_number, depth, is_entering = stack.pop()
            yield rule_number, depth, is_entering
            if is_entering:
                stack.append((rule_number, depth, False))
                stack += reversed([(exception, depth + 1, True) for exception in self.iterate_exceptions(rule_number)])

    def iterate_decision_list(self) -> Iterator[tuple[int, list[EncodedCondition]]]:
        """Flatten the tree to a decision list, in which the first rule that holds decides.

        Yields:
            Each rule's number and the conditions on its path from the root, without those that others imply.
        """
        # Each entry maps (attribute, is_upper_bound) to the tightest such condition on the path.
        path_stack: list[dict[tuple[int, bool], EncodedCondition]] = [{}]
        for rule_number, _, is_entering in self.traverse_rules():
            if not is_entering:
                yield rule_number, list(path_stack.pop().values())
                continue
            bounds = path_stack[-1].copy()
            for condition in self.get_conditions(rule_number):
                attribute, operator, _ = condition
                bound_key = attribute, bool(operator & 1)
                bounds[bound_key] = max(bounds.get(bound_key, condition), condition, key=_get_tightness_key)
            path_stack.append(bounds)


def _get_tightness_key(condition: EncodedCondition) -> tuple[float, bool]:
    """Get a sort key that is larger for the tighter of two bounds on the same side of an attribute."""
    _, operator, threshold = condition
    signed_threshold = -threshold if operator & 1 else threshold
    return signed_threshold, operator >= GREATER
