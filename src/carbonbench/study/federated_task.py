"""Whether a task's episodes can be dealt to its clients, known before any job."""

from carbonbench.core.episode import WARM_UP
from carbonbench.core.errors import UserError
from carbonbench.data.items import Item
from carbonbench.episodes.federation import FederatedSampler, check_size
from carbonbench.study.task import Task

_WITH_ONE_CLASS = ("classification", "decision")


def check_clients(task: Task, pool: list[Item], split: str, family: str, seed: int) -> None:
    if (federation := task.federated) is None:
        return
    if federation.partition == "dirichlet" and family not in _WITH_ONE_CLASS:
        raise UserError(
            f"Label skew needs one class an example, which {family} does not have.",
            "Use `partition: even` or `domain`.",
        )
    by_domain, domains = federation.partition == "domain", {(i.domain, i.language) for i in pool}
    if by_domain and len(domains) < max(federation.clients, 2):
        if len(domains) == 1:
            cause = f"Clients are to differ by domain, but the {split} split has only one."
            raise UserError(cause, "Name its column in dataset.domain, or use another partition.")
        raise UserError(
            f"There are {federation.clients} clients, but the {split} split has only "
            f"{len(domains)} domains.",
            f"Set `federated.clients` to at most {len(domains)}.",
        )
    counted = family != "tagging" and task.ways != "all" and not task.natural
    if counted:
        ways = task.way_range[0] if task.way_range and family in _WITH_ONE_CLASS else 1
        check_size(ways * task.shot_range[0], federation.clients)
    if by_domain or not counted:  # only drawing settles it
        sampler = FederatedSampler(pool, task, seed, family, federation)
        for index in range(WARM_UP, task.episodes_by_split[split]):
            sampler.draw(index, task.shift.time or task.shift.topic or 0)
