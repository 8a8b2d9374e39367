"""What a recommendation leaves out, or rests on."""

from collections.abc import Iterator

from carbonbench.analysis.deciding.evidence import rows_to_fit
from carbonbench.analysis.deciding.result import Candidate, Recommendation
from carbonbench.analysis.deciding.words import quantity
from carbonbench.analysis.reading.log import Log
from carbonbench.analysis.reading.waiting import is_hosted
from carbonbench.analysis.wording import joined
from carbonbench.core.errors import counted
from carbonbench.metering.costs import LATENCIES
from carbonbench.policy.recommendation import Line, Option, ranking
from carbonbench.results.manifest import Manifest

# Hold-outs that learn from a smaller share of the rows were capped, or left some to dev.
USUAL_SHARE = 0.75


def notes_on(found: Recommendation, log: Log, manifest: Manifest) -> Iterator[str]:
    yield from _on_tasks(found, manifest)
    yield from _on_counts(found)
    yield from _on_those_left_out(found, log, manifest)
    if choice := found.choice:
        if choice.failures:
            effect = "score 0" if manifest.on_failure == "zero" else "are left out for every config"
            yield f"{choice.name} failed in {counted(choice.failures, 'episode')}, which {effect}."
        yield from _on_offline_costs(found, choice)
        yield from _on_costs(found, choice, manifest)


def _on_tasks(found: Recommendation, manifest: Manifest) -> Iterator[str]:
    infos = [manifest.task(task) for task in found.tasks]
    if found.by_task:
        differ = [f"{own.name} on {own.task}" for own in found.by_task if own.name != found.name]
        yield (
            f"This is for the weighted mixture of {len(infos)} tasks. --task answers for one"
            + (f": alone, it is {joined(differ)}." if differ else ", each of which agrees.")
        )
    if found.basis.rows is None and not all(info.simulation for info in infos):
        yield (
            "These results do not say which rows each episode asked, so the intervals treat "
            "episodes as independent. Where those share rows, they are too narrow for new rows."
        )
    if found.basis.rows and not all(info.hold_outs for info in infos):
        yield (
            "The scores and the cost of adapting are those of few-shot episodes. To judge a model "
            "of all your rows and classes, use `shots: all` with `queries: natural`. The intervals "
            "here are approximate and for new rows, and the report's are for the rows at hand."
        )
    rows, shown = min(map(rows_to_fit, infos)), found.basis.learned_from
    if shown and shown < USUAL_SHARE * rows:
        yield (
            f"The episodes learned from about {shown:,} rows, and an export fits all {rows:,}. So "
            "expect the upper part of each interval, and a higher cost of adapting."
        )
    if found.choice and found.basis.hold_outs and found.choice.knobs.get("demos"):
        yield (
            "Prompts differ by their demonstrations, and the interval allows for any one of them. "
            "`export` draws its own, and narrows this down by judging that very prompt."
        )
    if untested := max(info.untested for info in infos):
        yield (
            f"{untested:.1%} of the rows are the only example or group of their class, and were "
            "never tested. Expect as many new rows from classes that the model has not seen: "
            "each estimate counts them as wrong."
        )
    strays = min(info.out_of_scope for info in infos)
    if found.choice and found.utility_name == "accuracy" and found.choice.utility.lo < strays:
        yield (
            'It is not surely better than answering "none of these" to every query, which scores '
            f"about {strays:.2f}."
        )
    if any(info.continual for info in infos):
        yield "The scores assume updates through a block of episodes, whereas `export` fits once."
    if found.choice and "comm_rounds" in found.choice.costs:
        yield "The scores are those of federated clients, whereas `export` fits in one place."
    if found.utility_name == "macro_f1" and not found.basis.hold_outs:
        yield "Macro-F1 is taken within each episode, over the classes that occur in it."


def _on_counts(found: Recommendation) -> Iterator[str]:
    basis = found.basis
    if fewer := [
        f"{o.name} {o.episodes:,}" for o in found.candidates if o.episodes < basis.episodes
    ]:
        yield (
            f"Of {counted(basis.episodes, basis.unit)}, some configs ran fewer: {joined(fewer)}. "
            "Each gap is on those that both configs ran, so it need not be the scores' difference."
        )
    if basis.raced:
        yield "The study stopped once its results were clear, and the intervals allow for that."


def _on_those_left_out(found: Recommendation, log: Log, manifest: Manifest) -> Iterator[str]:
    if unknown := [other for other in found.others if other.standing == "unknown_cost"]:
        lacking = [c for c in found.goal.needs if any(c not in own.costs for own in unknown)]
        yield (
            f"Left out, since {joined(lacking, 'or')} is unknown for them: "
            f"{joined(own.name for own in unknown)}. Another --cost or --budget may include them."
        )
    if failed := [other.name for other in found.others if other.standing == "failed"]:
        yield f"Left out, since they failed and scored 0: {joined(failed)}."
    judged = {own.method for own in found.candidates}
    ran = set(log.frame["method"]) - {c.method for c in manifest.configs if c.role != "competitor"}
    ran -= manifest.gates.keys()
    if found.by_task and (absent := sorted(ran - judged)):
        yield f"Left out, since they did not run on every task: {joined(absent)}."
    if gates := sorted(manifest.gates.keys() - judged):
        yield (
            "Left out, since they are for other tasks or could not be calibrated, as the report "
            f"explains: the gates {joined(gates)}."
        )


def _on_offline_costs(found: Recommendation, choice: Candidate) -> Iterator[str]:
    """The study has paid them already. A deployment that must pay again may choose otherwise."""
    if (bill := found.bill(choice)) and bill.offline:
        yield (
            "Its training, index, conversion or calibration took "
            f"{quantity(found, found.cost, bill.offline)} once, which is not in the total."
        )
    able = [choice, *found.runners_up]
    options = [
        Option(
            own.utility.value, {c: Line(b.value + (b.offline or 0)) for c, b in own.costs.items()}
        )
        for own in able
    ]
    ranked = ranking(options, found.goal)
    if found.predictions is not None and not found.cheapest_as_good and ranked[:1] != [0]:
        other = f"the choice would be {able[ranked[0]].name}" if ranked else "no config would do"
        yield f"With such offline costs in the total, {other}."


def _on_costs(found: Recommendation, choice: Candidate, manifest: Manifest) -> Iterator[str]:
    served = LATENCIES[0] in choice.costs
    if found.predictions and manifest.hardware and not served:
        yield (
            "Queries were answered together, and one at a time costs more. "
            "`protocol: {query_batch: 1}` measures that, with its latency."
        )
    bills = map(found.bill, (choice, *found.runners_up))
    if found.predictions and any(bill and (bill.per_prediction or 0) < 0 for bill in bills):
        yield (
            f"Some configs' {found.cost} a prediction is below 0, which is a sensor's noise. "
            "Choose by joules_gross or seconds."
        )
    cpu, gpu = manifest.hardware.cpu, manifest.hardware.gpu
    if is_hosted(manifest, choice.method, choice.config):
        yield (
            "It is hosted, so its price is that of its tokens, and its time includes the network "
            "but no wait for a rate limit."
        )
    elif found.predictions and cpu:
        machine = cpu if gpu in (None, "none") else f"{cpu} with {gpu}"
        priced = "" if manifest.prices else " Add `prices` to the study to see them in dollars."
        yield f"Costs are for the time spent working on {machine}, without idle hours.{priced}"
