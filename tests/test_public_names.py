"""Every Python name that a released manual shows. One may move only with an upgrade step in the changelog."""

from pkgutil import resolve_name

import pytest

NAMES = {
    "sensecert": "AsyncClient Certificate Certifier Client Frame SensecertError Threat Tls regions",
    "sensecert.datasets": "Dataset load_dataset",
    "sensecert.errors": (
        "InvalidRequestError OverloadedError PipelineError SensecertError SensorError SetupError "
        "StoppedError UnavailableError UnknownPipelineError VersionError"
    ),
    "sensecert.evaluation": "ALONE KNOWLEDGE Settings evaluate evaluate_on plot_accuracy",
    "sensecert.falsifying": "Query falsify",
    "sensecert.fitting": "fit_pipeline fit_votes",
    "sensecert.inputs": "InputSpec",
    "sensecert.storage": "read_certificate write_certificate",
    "sensecert.v1.reasoning_pb2": "CertifyRequest",
    "sensecert.v1.reasoning_pb2_grpc": "ReasoningServiceStub",
    "sensecert.writing": "write_pipeline",
    "sensecert_export.folding": "fold_pipeline",
    "sensecert_export.knowledge": "Knowledge",
    "sensecert_export.logic": "ConstraintLoss Distillation",
    "sensecert_export.losses": "Batch ThroughRules",
    "sensecert_export.networks": "Part build_network",
    "sensecert_export.pairing": "pair_pipeline",
    "sensecert_export.recipes.stock": "command",
    "sensecert_export.rule_claim": "RuleHolds",
    "sensecert_export.trainer": "Finishing train_pipeline",
    "sensecert_export.training": "Lesson Training",
    "sensecert_reasoning": (
        "BayesianTree Bounds Box Decider Decision Explanation Margin MarkovNetwork PartialAttack Program "
        "Reasoner Rules RulesError TooLargeError canonical_atom exactly_one parse_bayes parse_evidence "
        "parse_formula parse_program parse_rules quote_atom read_evidence read_program read_rules"
    ),
    "sensecert_reasoning.learning": "fit_rule_weights select_trust",
    "sensecert_reasoning.mining": "mine rules_text",
    "sensecert_reasoning.soft": "SoftLogic fit_weights sample_states",
}


@pytest.mark.parametrize("module", NAMES)
def test_documented_names_stay_where_the_manual_showed_them(module):
    assert [name for name in NAMES[module].split() if not hasattr(resolve_name(module), name)] == []
