"""What a version keeps beside its artifact: hashes of its rows, and its held-out predictions."""

from collections.abc import Mapping
from dataclasses import dataclass
from io import BytesIO

import numpy as np

from fitserve.evaluation.figures import Weighting
from fitserve.evaluation.labelled import Scored
from fitserve.scoring.arrays import Array, kernel, reads, writes

_ARRAYS = ("seen", "inputs", "groups", "last_time")
_MANY_TWINS = 10
# So few may be twins even where training showed none, and cannot flatter a figure.
_HARMLESS_SHARE = 0.005


@dataclass(frozen=True)
class Evidence:
    seen: Array
    """The sorted hashes of the rows that the first target was fitted on."""
    held_out: dict[int, Scored]
    """By target: all validation rows of two classes, and otherwise a sample of them."""
    inputs: Array
    """The sorted hashes of the same rows without their target."""
    groups: Array
    """The keys of the validation's groups, if it had any."""
    last_time: Array
    """The latest time among the rows, if the validation went by time."""

    def find_new_rows(self, X: Array, y: Array) -> Array:
        """Return which rows the version was not fitted on.

        Rows can be equal by chance, and leaving out those with a seen outcome would keep only the
        surprises. So if all the old rows are here, only as many are left out as there were. If not,
        rows go by their inputs alone, and those with very common inputs stay: a twin among many
        tells a fit next to nothing.
        """
        hashes = hash_rows(X, y)
        order = np.random.default_rng(0).permutation(len(hashes))
        order = order[np.argsort(hashes[order], kind="stable")]
        repeats = np.arange(len(order)) - np.searchsorted(hashes[order], hashes[order])
        is_new = np.empty(len(order), dtype=bool)
        is_new[order] = repeats >= _count_in(self.seen, hashes[order])
        if np.count_nonzero(~is_new) >= 0.999 * len(self.seen):
            return is_new
        twins = _count_in(self.inputs, hash_rows(X, np.zeros(len(X))))
        return (twins == 0) | (twins >= _MANY_TWINS)

    def warn_of_seen_rows(self, X: Array, y: Array, *, is_own: bool = False) -> list[str]:
        """Warn of the training table itself, or if more rows match it than would by chance."""
        hashes = hash_rows(X, y)
        found = self.seen[np.searchsorted(self.seen, hashes).clip(max=len(self.seen) - 1)] == hashes
        # A new row has a twin in training about as often as a training row does.
        twins = self.seen[1:] == self.seen[:-1]
        chance = (np.append(twins, False) | np.append(False, twins)).mean()
        margin = 3 * np.sqrt(chance * (1 - chance) * (1 / len(y) + 2 / len(self.seen)))
        if found.mean() <= (0 if is_own else max(chance + margin, _HARMLESS_SHARE)):
            return []
        return [
            f"The version was fitted on {found.sum():,} of these {len(y):,} rows, so the figures "
            "are optimistic. Use rows that were not in its training data."
        ]

    def dump(self) -> bytes:
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        for target, scored in self.held_out.items():
            own = vars(scored) | vars(scored.weighting) | {"offset": None}
            arrays |= {
                f"{target}.{name}": a for name, a in own.items() if isinstance(a, np.ndarray)
            }
        buffer = BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        return buffer.getvalue()

    @classmethod
    def load(cls, content: bytes) -> "Evidence":
        with np.load(BytesIO(content), allow_pickle=False) as arrays:
            return cls.from_arrays(arrays)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "Evidence":
        held_out = {
            int(target): Scored(
                arrays[f"{target}.actual"],
                arrays[f"{target}.predicted"],
                Weighting(arrays[f"{target}.weights"], arrays.get(f"{target}.clusters")),
                arrays.get(f"{target}.exposure"),
            )
            for target in {name.partition(".")[0] for name in arrays} - {*_ARRAYS}
        }
        return cls(held_out=held_out, **{name: arrays[name] for name in _ARRAYS})


def _count_in(known: Array, hashes: Array) -> Array:
    return np.searchsorted(known, hashes, side="right") - np.searchsorted(known, hashes)


def hash_rows(X: Array, y: Array) -> Array:
    """Return a 64-bit hash of each read row with its target. Stored versions rely on this one."""
    hashes = np.zeros(len(X), dtype=np.uint64)
    _mix(X, hashes)
    _mix(y.astype(np.float64).reshape(-1, 1), hashes)
    return hashes


@kernel(reads("float64", 2), writes("uint64"))
def _mix(X: Array, hashes: Array) -> None:
    for row in range(X.shape[0]):
        state = hashes[row]
        for value in X[row]:
            bits = np.uint64(1) if np.isnan(value) else np.float64(value + 0.0).view(np.uint64)
            state ^= bits
            state = (state ^ state >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(1)
        hashes[row] = state
