"""The kinds of decision that a log can hold."""

from ope_lib.settings.continuous import Continuous
from ope_lib.settings.episodes.setting import Episodes
from ope_lib.settings.setting import Setting
from ope_lib.settings.single import Single
from ope_lib.settings.slates import Slates
from ope_lib.study import Study

SETTINGS: tuple[type[Setting], ...] = (Continuous, Episodes, Slates, Single)


def choose_setting(study: Study) -> type[Setting]:
    return next(kind for kind in SETTINGS if kind.option is None or getattr(study, kind.option))
