import pytest

from cavok import CavokError
from explainers.ripple.figures import plot_knowledge_base


@pytest.mark.parametrize(("label", "expected_count"), [("except", 2), ("else", 1), ("then h", 1)])
def test_plot_knowledge_base_labels_branches(paper_rules, label, expected_count):
    labels = [text.get_text() for text in plot_knowledge_base(paper_rules, (0, 0)).axes[0].texts]
    assert labels.count(label) == expected_count


def test_plot_knowledge_base_rejects_large_tree(deep_rules):
    with pytest.raises(CavokError, match="a figure can show at most 150"):
        plot_knowledge_base(deep_rules, (0, 0))
