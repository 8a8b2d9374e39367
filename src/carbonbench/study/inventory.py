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


@dataclass(frozen=True)
class Inventory:
    plan: Plan
    summaries: dict[str, dict]  # of the whole entries, by address
    damaged: list[str]
    # Of the shards' content, which merged results must follow.
    content: str

    @classmethod
    def take(cls, plan: Plan, store: Store) -> "Inventory":
        summaries, checksums, damaged = {}, {}, []
        measured = [plan.calibration.address, *plan.trainings, *plan.shards]
        is_whole = cache(MediaFiles.of(store).is_whole)
        for address in (*plan.pools, *plan.episode_files, *measured):
            if not store.path(address).exists():
                continue
            # Episodes whose images or clips are damaged are drawn again, which rewrites those.
            entry = store.inspect(address)
            if entry and (file := entry.summary.get("artefact")):
                entry = entry if plan.trainings[address].files(store).is_whole(file) else None
            if entry and all(map(is_whole, entry.summary.get("media", []))):
                summaries[address], checksums[address] = entry.summary, entry.checksum
            else:
                damaged.append(address)
        return cls(plan, summaries, damaged, digest([checksums.get(a) for a in measured]))

    @property
    def pending_shards(self) -> list[str]:
        return [address for address in self.plan.shards if address not in self.summaries]

    @property
    def pending_trainings(self) -> list[str]:
        return [address for address in self.plan.trainings if address not in self.summaries]

    @property
    def pending_inputs(self) -> list[str]:
        """What the merge reads beside the shards."""
        inputs = [self.plan.calibration.address, *self.plan.episode_files, *self.plan.trainings]
        return [address for address in inputs if address not in self.summaries]

    def warnings(self) -> list[str]:
        """What keys deliberately leave out, and so could otherwise be stale in silence."""
        edited, versions = defaultdict(set), defaultdict(set)
        for address, summary in self.summaries.items():
            for name, ran in summary.get("shared_code", []):
                if shared_code_hash(name) != ran:
                    edited[name].add(address)
            for library, version in summary.get("versions", []):
                versions[library].add(version)
        warnings = [
            f"Shards ran with different versions of {library}: {listed(sorted(found))}. "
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
