"""Independent groups of rows, few enough to keep a total for each.

A unit's rows share a bucket, so the spread of bucket totals measures the uncertainty however
the rows of a unit depend on each other. While units are few, each has a bucket to itself.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ope_lib.arrays import Floats, Ints, Keys

BUCKETS = 16_384
COARSE_BUCKETS = 256  # for totals that are also split by segment, action or weight


@dataclass(frozen=True, eq=False)
class Buckets:
    count: int
    members: Keys | None  # the sorted key of each bucket's one unit; None where units share
    users: Floats | None = None  # how many each has, if a metric counts them

    @classmethod
    def for_units(cls, keys: Keys) -> Buckets:
        return cls(len(keys), np.sort(keys)) if len(keys) <= BUCKETS else cls(BUCKETS, None)

    def of(self, keys: Keys) -> Ints:
        if self.members is None:
            return (keys & np.uint64(BUCKETS - 1)).view(np.int64)
        return self.members.searchsorted(keys)


def folded(by_bucket: Floats, groups: int) -> Floats:
    """Totals for fewer groups, each of every `groups`-th bucket."""
    return np.bincount(np.arange(len(by_bucket)) % groups, by_bucket).astype(float)
