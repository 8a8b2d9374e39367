"""FAISS indexes over vectors of unit length. Only a job that needs one imports this module."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

import faiss
import numpy as np

from carbonbench.retrieval.settings import MAX_POOL, IndexSettings

DEFAULT_PROBES = {"flat": 0, "hnsw": 64, "ivfpq": 16}
GPU_SURPLUS = 4


class Hits(NamedTuple):
    rows: np.ndarray  # [keys, count], nearest first, and -1 where too few were found
    flops: int


class SavedIndex(TypedDict):
    """As an artefact stores it."""

    bytes: np.ndarray
    settings: dict[str, Any]
    width: int


class Index:
    """Distances are Euclidean, which ranks unit vectors as the cosine does."""

    def __init__(self, index: Any, settings: IndexSettings, width: int, device: str) -> None:
        self._index, self.settings, self._width = index, settings, width
        self._on_gpu = None
        if device == "cuda" and _has_gpu_form(settings) and faiss.get_num_gpus():
            self._resources = faiss.StandardGpuResources()
            self._on_gpu = faiss.index_cpu_to_gpu(self._resources, 0, index)
        # Read once, since each attribute of a FAISS object is a slow call.
        self._rows, self._padded_width = index.ntotal, index.d
        self.most_probes: int = index.ntotal  # beyond this, more change nothing
        self._flops_a_key, self._flops_a_row = 0, 2 * index.d
        if settings.index == "ivfpq":
            index.make_direct_map()
            self.most_probes = index.nlist
            # A key meets the lists' centroids and fills a table; a row is then a sum of look-ups.
            self._flops_a_key = 2 * index.d * (index.nlist + index.pq.ksub)
            self._flops_a_row = index.pq.M

    @classmethod
    def build(cls, vectors: np.ndarray, settings: IndexSettings, device: str = "cpu") -> "Index":
        rows, width = vectors.shape
        padded = width + -width % settings.codes if settings.index == "ivfpq" else width
        vectors = _padded(vectors, padded)
        index = faiss.index_factory(padded, _recipe(settings, rows))
        if settings.index == "ivfpq":
            # Planning has refused too few rows. FAISS would warn of under 39 a centroid.
            index.cp.min_points_per_centroid = index.pq.cp.min_points_per_centroid = 1
            if device == "cuda" and faiss.get_num_gpus():
                resources = faiss.StandardGpuResources()
                index.clustering_index = assigner = faiss.GpuIndexFlatL2(resources, padded)
                index.train(vectors)
                index.clustering_index = None
                del assigner  # FAISS held only a pointer to it
        if not index.is_trained:
            index.train(vectors)
        index.add(vectors)
        return cls(index, settings, width, device)

    @classmethod
    def restore(cls, saved: SavedIndex, device: str = "cpu") -> "Index":
        settings = IndexSettings(**saved["settings"])
        return cls(faiss.deserialize_index(saved["bytes"]), settings, saved["width"], device)

    def save(self) -> SavedIndex:
        content = faiss.serialize_index(self._index)
        return {"bytes": content, "settings": self.settings.model_dump(), "width": self._width}

    def __len__(self) -> int:
        return self._rows

    @property
    def device(self) -> str:
        return "cpu" if self._on_gpu is None else "cuda"

    def search(
        self,
        keys: np.ndarray,
        count: int,
        probes: int | None = None,
        within: Sequence[range] | None = None,
    ) -> Hits:
        """`probes` is IVF's `nprobe`, or HNSW's `efSearch`. `within` names the rows that count."""
        keys = _padded(keys, self._padded_width)
        probes = min(probes or DEFAULT_PROBES[self.settings.index], self.most_probes)
        search = self._search_on_cpu if self._on_gpu is None else self._search_on_gpu
        return search(keys, count, probes, within)

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        """As the index holds them, so a quantised one gives them back changed."""
        return self._index.reconstruct_batch(rows)[:, : self._width]

    def _search_on_cpu(
        self, keys: np.ndarray, count: int, probes: int, within: Sequence[range] | None
    ) -> Hits:
        # FAISS holds only a pointer to the bitmap, so it must have a name until the search ends.
        bitmap = None if within is None else bitmap_of(within, len(self))
        options = {} if bitmap is None else {"sel": faiss.IDSelectorBitmap(bitmap)}
        if self.settings.index == "flat":
            rows = self._index.search(keys, count, params=faiss.SearchParameters(**options))[1]
            compared = len(keys) * (len(self) if within is None else sum(map(len, within)))
        else:
            if self.settings.index == "hnsw":
                tally = faiss.cvar.hnsw_stats
                parameters = faiss.SearchParametersHNSW(efSearch=probes, **options)
            else:
                tally = faiss.cvar.indexIVF_stats
                parameters = faiss.SearchParametersIVF(nprobe=probes, **options)
            tally.reset()
            rows = self._index.search(keys, count, params=parameters)[1]
            compared = tally.ndis
        return Hits(rows, self._flops(len(keys), compared))

    def _search_on_gpu(
        self, keys: np.ndarray, count: int, probes: int, within: Sequence[range] | None
    ) -> Hits:
        """FAISS filters no search there, so it fetches a surplus and drops the other rows.

        A key whose surplus holds too few of the rows is searched for again on the CPU.
        """
        index: Any = self._on_gpu
        read = 1.0
        if self.settings.index == "ivfpq":
            index.nprobe = min(probes, MAX_POOL)
            read = index.nprobe / self.most_probes
        flops = self._flops(len(keys), int(len(keys) * len(self) * read))
        if within is None:
            return Hits(index.search(keys, count)[1], flops)
        surplus = GPU_SURPLUS * len(self) / max(sum(map(len, within)), 1)
        found = index.search(keys, min(math.ceil(count * surplus), MAX_POOL))[1]
        bitmap = bitmap_of(within, len(self))
        kept = (found >= 0) & (bitmap[found // 8] >> (found % 8) & 1).astype(bool)
        first = np.argsort(~kept, axis=1, kind="stable")[:, :count]
        rows = np.take_along_axis(np.where(kept, found, -1), first, axis=1)
        if (short := (rows[:, -1] < 0) & (found[:, -1] >= 0)).any():
            rows[short], more = self._search_on_cpu(keys[short], count, probes, within)
            flops += more
        return Hits(rows, flops)

    def _flops(self, keys: int, compared: int) -> int:
        return keys * self._flops_a_key + compared * self._flops_a_row


def bitmap_of(runs: Sequence[range], rows: int) -> np.ndarray:
    """Bit i is set if row i is in a run. It fills whole bytes, since a memory has many rows."""
    bitmap = bytearray(rows // 8 + 1)
    for run in runs:
        (first, skipped), (last, taken) = divmod(run.start, 8), divmod(run.stop, 8)
        if first == last:
            bitmap[first] |= (1 << taken) - (1 << skipped)
        else:
            bitmap[first] |= 256 - (1 << skipped)
            bitmap[first + 1 : last] = b"\xff" * (last - first - 1)
            bitmap[last] |= (1 << taken) - 1
    return np.frombuffer(bitmap, np.uint8)


def _recipe(settings: IndexSettings, rows: int) -> str:
    if settings.index == "ivfpq":
        lists = settings.lists or round(math.sqrt(rows))
        return f"IVF{lists},PQ{settings.codes}x{settings.bits or 8}np"  # np: no polysemous codes
    storage = f"SQ{settings.bits}" if settings.bits else "Flat"
    return storage if settings.index == "flat" else f"HNSW{settings.links},{storage}"


def _has_gpu_form(settings: IndexSettings) -> bool:
    return (settings.index, settings.bits) in (("flat", None), ("ivfpq", None), ("ivfpq", 8))


def _padded(vectors: np.ndarray, width: int) -> np.ndarray:
    """A product quantiser cuts a vector into equal parts. Zeros change no distance."""
    if missing := width - vectors.shape[1]:
        vectors = np.pad(vectors, ((0, 0), (0, missing)))
    return np.ascontiguousarray(vectors, np.float32)
