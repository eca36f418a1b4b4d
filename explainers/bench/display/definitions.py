"""What the tracks, metrics, marks and references mean, in the words that the leaderboard shows."""

from explainers.bench.protocol import AGENT_RANKER, ATTRIBUTOR, COUNTERFACTUAL, STEP_RANKER, SURROGATE
from explainers.bench.rows import CANCELLING_VALUES, NO_QUERIES, TEACHER_COPY

TRACK_TITLES = {
    ATTRIBUTOR: "Attribution: what caused the action?",
    SURROGATE: "Surrogates: does a simpler model act like the policy?",
    COUNTERFACTUAL: "Counterfactuals: what would change the action?",
    STEP_RANKER: "Steps: which step was critical?",
    AGENT_RANKER: "Agents: which agent mattered?",
}

LOWER_IS_BETTER = {"pgu_masked", "pgu_valid", "log_ris", "relative_size", "size_kb", "cpu_ms", "cpu_s", "queries"}

METRIC_DEFINITIONS = {
    "causal_agreement": "How often the cause of the action scores higher than a decoy. Each decision is explained for "
    "the policy and for a twin that takes the same action for another cause, and the cause of one is the decoy of the "
    "other. So any ranking that ignores the policy scores 0.5.",
    "top_cause": "How often the cause has the highest score of all, both for the policy and for its twin.",
    "macro_f1": "The F1 score of each of the teacher's actions in unseen episodes, averaged over the actions, so that "
    "a rare action counts as much as a common one.",
    "counterfactual_score": "0 if the proposed state keeps the action or cannot occur. Otherwise the size of the "
    "smallest known change divided by the size of this one, up to 1.",
    "validity": "The fraction of decisions for which the policy, run on the proposed state, takes another action.",
    "can_occur": "The fraction of proposed states in which every factor is within its valid range.",
    "relative_size": "The size of a valid change, as a multiple of the smallest known one, up to 10. A size is the "
    "sum of the factors' absolute changes, each in units of a small perturbation of that factor.",
    "top_accuracy": "How often the highest score goes to the step or agent whose replacement, in the simulator, lowers "
    "the return most. That one is equally often at each position.",
    "pair_accuracy": "How often that step or agent scores higher than another one. Chance is 0.5.",
    "top_k_agreement": "The fraction of the explanation's important groups that are important in the ground truth.",
    "sign_agreement": "The fraction of the truly important groups whose summed score has the true sign. Chance is 0.5.",
    "rank_agreement": "The fraction of pairs of groups that are in the true order. Chance is 0.5.",
    "pgi_masked": "Prediction gap on important groups: the change of the action's probability when they are set to "
    "their mean.",
    "pgu_masked": "Prediction gap on unimportant groups: the change of the action's probability when they are set to "
    "their mean.",
    "pgi_valid": "The change of the action's probability when the important groups move slightly, within valid states.",
    "pgu_valid": "The change of the action's probability when the other groups move slightly, within valid states.",
    "log_ris": "log10(1 + relative input stability): how much the scores change for a tiny change of the input.",
    "weight_sensitivity": "How much the explanation depends on the policy's weights: its rank correlation with a "
    "second run, minus that with a run on random weights. Chance is 0.",
    "sparsity": "The Gini index of the absolute scores: 0 if all are equal, and near 1 if only one is nonzero.",
    "fidelity": "The fraction of the teacher's decisions, in unseen episodes, on which the surrogate agrees.",
    "mean_recall": "That agreement for each of the teacher's actions, averaged over the actions.",
    "flown": "The closed-loop score: the environment's leading metric when the surrogate acts.",
    "size_kb": "The compressed size of the surrogate, in kilobytes.",
    "cpu_ms": "The CPU time for one explanation, in milliseconds.",
    "cpu_s": "The CPU time to fit the surrogate, in seconds.",
    "queries": "The observations passed to the policy: for one explanation, or in all by a surrogate.",
}

MARK_DEFINITIONS = {
    NO_QUERIES: "It never called the policy that it was given.",
    TEACHER_COPY: "It calls the teacher when it acts, or agrees with it on every decision: it is the teacher in "
    "another form.",
    CANCELLING_VALUES: "Most of its scores cancel each other within an object, so their sizes mislead.",
}

REFERENCE_DEFINITIONS = {
    "truth": "The ground truth itself.",
    "truth-by-factor": "The ground truth, in terms of the state's factors.",
    "teacher": "The policy itself.",
    "random": "Random scores, changes or actions.",
    "constant": "Equal scores, or always the most frequent action.",
    "policy-blind": "A fixed answer by position, which ignores the policy.",
    "plain-gradient": "The gradient of the action's probability.",
    "group-occlusion": "The effect of setting one object's features to their means.",
    "scripted-baseline": "The environment's hand-written policy that is most like the teacher.",
}
