"""Free text and long vectors as a few principal components, which any model can then read.

They are learned without rewards or actions, so one projection serves every fold.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from ope_lib.arrays import Floats, Ints
from ope_lib.models.subsampling import thinned

COMPONENTS = 64
SAMPLE_TEXTS = 8_000
SLOTS = 2**15  # that words are hashed into
LONGEST_TEXT = 2_000  # characters; the rest is not read
POWER_STEPS = 3
# Scripts that put no space between words.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"


@dataclass(frozen=True)
class VectorComponents:
    centre: Floats
    axes: Floats

    @classmethod
    def learn(cls, vectors: Floats) -> Self:
        """Rows × dimensions."""
        known = np.isfinite(vectors)
        centre = np.sum(vectors, 0, where=known) / known.sum(0).clip(1)
        return cls(centre, _principal_axes(_centred(vectors, centre)))

    def values(self, vectors: Floats) -> Floats:
        """A gap counts as the centre, unless the whole vector is missing."""
        found: Floats = _centred(vectors, self.centre) @ self.axes
        found[np.isnan(vectors).all(1)] = np.nan
        return found


@dataclass(frozen=True)
class TextComponents:
    """Latent semantic analysis of hashed words."""

    slots: Ints  # those that several texts use
    rarity: Floats  # of each: its inverse document frequency
    axes: Floats

    @classmethod
    def learn(cls, distinct: pd.Index) -> Self | None:
        """None unless most of the texts have several words, unlike ids, codes and addresses."""
        texts = distinct[thinned(len(distinct), SAMPLE_TEXTS)]
        if pc.match_substring_regex(
            pa.array(texts), rf"\pL\S*\s+\S*\pL|{_UNSPACED}"
        ).true_count * 2 < len(texts):
            return None
        words = _words(texts)
        uses = words.sum(0)
        if not len(slots := np.flatnonzero(uses > 1)):
            return None
        rarity = 1 + np.log(len(texts) / uses[slots])
        return cls(slots, rarity, _principal_axes(_weighted(words[:, slots], rarity)))

    def values(self, texts: pd.Index) -> Floats:
        return np.asarray(_weighted(_words(texts)[:, self.slots], self.rarity) @ self.axes)


def _centred(vectors: Floats, centre: Floats) -> Floats:
    return np.nan_to_num(vectors - centre, copy=False, posinf=0, neginf=0)


def _words(texts: pd.Index) -> csr_array:
    """Rows × slots: 1 where the text has a word of that slot. In a script without spaces, each
    character is a word, and so is each pair of neighbours."""
    read = pc.utf8_lower(pc.utf8_slice_codeunits(pa.array(texts), 0, LONGEST_TEXT))
    spaced = pc.replace_substring_regex(read, _UNSPACED, r" \0 ")
    lists = pc.split_pattern_regex(spaced, r"[^\pL\pM\pN]+")
    codes, words = pd.factorize(pc.list_flatten(lists).to_pandas())
    row = pc.list_parent_indices(lists).to_numpy()
    row, codes = (each[np.asarray(words != "")[codes]] for each in (row, codes))
    keys = pd.util.hash_array(np.asarray(words, object))[codes]
    lone = np.array(pc.match_substring_regex(pa.array(words), _UNSPACED), bool)[codes]
    paired = lone[1:] & lone[:-1] & (row[1:] == row[:-1])
    slot = np.append(keys, (keys[:-1] * 31 + keys[1:])[paired]) % SLOTS
    cells = np.append(row, row[1:][paired]), slot.astype(np.int64)
    return csr_array((np.ones(len(slot)), cells), shape=(len(texts), SLOTS)).sign()


def _weighted(words: csr_array, rarity: Floats) -> csr_array:
    length = np.sqrt(words @ rarity**2).clip(1e-9)
    return csr_array(words * rarity * (1 / length[:, None]))


def _principal_axes(rows: Floats | csr_array) -> Floats:
    """By a randomised SVD (Halko, Martinsson and Tropp, 2011); the leading axis comes first."""
    span = np.random.default_rng(0).normal(size=(rows.shape[1], COMPONENTS + 10))
    for _ in range(POWER_STEPS):
        span = np.linalg.qr(rows.T @ (rows @ span))[0]
    projected = rows @ span
    variances, axes = np.linalg.eigh(projected.T @ projected)
    # An axis without variance would hold only rounding error.
    return np.asarray(span @ axes[:, variances >= 1e-10 * variances[-1]][:, ::-1][:, :COMPONENTS])
