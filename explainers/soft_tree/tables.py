"""The separation paper's fidelity tables, extended with baselines and closed-loop scores."""

from cavok.evaluation.determinism import check_deterministic
from cavok.experience import gather
from cavok.policy.base import Policy
from cavok.policy.conversion import get_task
from cavok.utils.seeding import derive_seed
from cavok.utils.validation import validate_int
from explainers.soft_tree.distillation import Distillation, create_tree_inputs, evaluate_tree
from explainers.soft_tree.fitting import MAX_DEPTH, TreeFitter, TreeOptions
from explainers.soft_tree.simplification import truncate_tree
from explainers.soft_tree.tree import Tree

TREE_KINDS = ("hard", "soft-plain", "soft")


def compute_fidelity_table(
    teacher: Policy, *, depths: int = 7, inputs: str = "features", episodes: int = 100, seed: int = 0
) -> dict[tuple[str, int], Distillation]:
    """Fit and evaluate a tree of each kind and depth.

    As in the paper, the trees are fitted by behavioral cloning, and a soft tree's splits use every input.

    Args:
        teacher: The policy to imitate.
        depths: The maximum depth. Trees of depth 1 to `depths` are fitted.
        inputs: "features" or "readings".
        episodes: The number of training episodes, and also of test episodes.
        seed: The seed of the episodes and of the fits.

    Returns:
        The results by (kind, depth).

    Raises:
        CavokError: If an argument is invalid, or the policy is not deterministic.
    """
    task = get_task(teacher)
    shared_options = {"inputs": inputs, "aim": "match", "terms": None}
    tree_inputs = create_tree_inputs(task, TreeOptions.parse(shared_options))
    validate_int("depths", depths, 1, MAX_DEPTH)
    check_deterministic(teacher, task, "Distillation")
    train_experience = gather(teacher, teacher, task, episodes, derive_seed(seed, "distilling"))
    test_experience = gather(teacher, teacher, task, episodes, seed)

    def fit_tree(kind: str, depth: int) -> Tree:
        options = TreeOptions.parse(shared_options | {"kind": kind, "depth": depth})
        return TreeFitter(tree_inputs, options, seed).fit(train_experience.observations, train_experience.actions)

    # A hard tree is built greedily, so each shallower one is a truncation of the deepest.
    deepest_hard_tree = fit_tree("hard", depths)
    table = {}
    for kind in TREE_KINDS:
        for depth in range(1, depths + 1):
            tree = truncate_tree(deepest_hard_tree, depth) if kind == "hard" else fit_tree(kind, depth)
            table[kind, depth] = evaluate_tree(tree, test_experience, test_experience.score, seed)
    return table
