"""The Study, and the ways of writing one down."""

from ope_lib.study.declaration import Study
from ope_lib.study.spellings import as_mapping, describe, name_of

__all__ = ["Study", "as_mapping", "describe", "name_of"]
