"""Every drill: its ticket, its broken config, its hints and its fix."""

from servinglab.drills.case import Case
from servinglab.drills.cases import ray, triton, vllm, web
from servinglab.errors import BadInputError
from servinglab.i18n import _

BY_CHAPTER = {"18": vllm.CASES, "19": ray.CASES, "20": triton.CASES + web.CASES}
CASES = {case.name: case for cases in BY_CHAPTER.values() for case in cases}


def case_named(name: str) -> Case:
    if not isinstance(name, str) or name not in CASES:
        names = ", ".join(CASES)
        raise BadInputError(
            _("There is no drill {name!r}. Choose from: {names}", name=name, names=names)
        )
    return CASES[name]
