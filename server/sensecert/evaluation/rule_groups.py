"""Rules grouped by the comments above them, and pipelines that keep only some groups."""

import re
from bisect import bisect
from dataclasses import replace

from sensecert.errors import InvalidRequestError, as_invalid_request
from sensecert.pipeline.load import Pipeline
from sensecert_reasoning import MarkovNetwork

_HEADING = re.compile(r"\s*//\s*(\w[\w-]*):(\s|$)")


def ablations(pipeline: Pipeline) -> dict[str, Pipeline]:
    """The pipeline with no group, with each alone and with all but each. Its trust stays as it is.

    A comment line `// Name: ...` starts a group. Rules above the first belong to every ablation.
    """
    network = pipeline.reasoner
    if not isinstance(network, MarkovNetwork) or not pipeline.rules_text:
        raise InvalidRequestError(f"{pipeline.name} has no file of Markov logic rules to take groups from")
    lines = enumerate(pipeline.rules_text.split("\n"), 1)
    headings = {number: found[1] for number, line in lines if (found := _HEADING.match(line))}
    starts, names = list(headings), [None, *headings.values()]
    group_of = [names[bisect(starts, rule.place.line)] for rule in network.rules]
    groups = list(dict.fromkeys(filter(None, group_of)))
    if not groups:
        raise InvalidRequestError(
            f"{network.rules.source} has no rule groups; start each with a line such as '// Shapes:'"
        )

    kept: dict[str, set[str]] = {"no rule group": set()}
    if len(groups) > 1:
        kept |= {f"only {name}": {name} for name in groups}
    if len(groups) > 2:
        kept |= {f"without {name}": set(groups) - {name} for name in groups}

    def keeping(chosen: set[str]) -> Pipeline:
        rules = (rule for rule, name in zip(network.rules, group_of, strict=True) if name in {None, *chosen})
        with as_invalid_request():
            fewer = MarkovNetwork(
                replace(network.rules, rules=tuple(rules)),
                network.sensed,
                network.interior,
                budget=network.budget,
            )
            ablated = replace(pipeline, reasoner=fewer)
            # Found now, so that rules which leave no choice to make are refused before any draw.
            _ = ablated.deciding if ablated.decides_by_world else ablated.decision
            return ablated

    return {name: keeping(chosen) for name, chosen in kept.items()}
