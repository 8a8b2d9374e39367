"""What the store holds of a plan. Every entry is checked, so a damaged one counts as missing."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache

from carbonbench.core.errors import listed
from carbonbench.core.hashing import digest
from carbonbench.core.media_files import MediaFiles
from carbonbench.core.source_hash import shared_code_hash
from carbonbench.core.store import Store
from carbonbench.study.plan import Plan
from carbonbench.study.summary import EntrySummary


@dataclass(frozen=True)
class Inventory:
    plan: Plan
    summaries: dict[str, EntrySummary]  # of the whole entries, by address
    damaged: list[str]
    # Of the shards' content, which merged results must follow.
    content: str

    @classmethod
    def take(cls, plan: Plan, store: Store) -> "Inventory":
        summaries, checksums, damaged = {}, {}, []
        measured = [*plan.calibrations, *plan.trainings, *plan.shards]
        is_whole = cache(MediaFiles.of(store).is_whole)
        for address in (*plan.pools, *plan.episode_files, *measured):
            if not store.path(address).exists():
                continue
            if (entry := store.inspect(address)) is None:
                damaged.append(address)
                continue
            summary = EntrySummary.model_validate(entry.summary)
            # A result whose files are damaged is made again, which rewrites those.
            file = summary.artefact
            lost = file and not plan.trainings[address].files(store).is_whole(file)
            if lost or not all(map(is_whole, summary.media)):
                damaged.append(address)
            else:
                summaries[address], checksums[address] = summary, entry.checksum
        return cls(plan, summaries, damaged, digest([checksums.get(a) for a in measured]))

    @property
    def pending_shards(self) -> list[str]:
        return [address for address in self.plan.shards if address not in self.summaries]

    @property
    def pending_trainings(self) -> list[str]:
        return [address for address in self.plan.trainings if address not in self.summaries]

    def warnings(self) -> list[str]:
        """What keys deliberately leave out, and so could otherwise be stale in silence."""
        edited, versions = defaultdict(set), defaultdict(set)
        for address, summary in self.summaries.items():
            for name, ran in summary.shared_code:
                if shared_code_hash(name) != ran:
                    edited[name].add(address)
            for library, version in summary.versions:
                versions[library].add(version)
        warnings = [
            f"Episodes ran with different versions of {library}: {listed(sorted(found))}. "
            "`run --remeasure` runs them all with the installed one."
            for library, found in sorted(versions.items())
            if len(found) > 1
        ]
        if edited:
            warnings.append(
                f"Shared code has changed since {len(set().union(*edited.values()))} stored "
                f"results were made: {listed(sorted(edited))}. They were kept. If the change "
                "alters results, `run --remeasure` makes them again."
            )
        return warnings
