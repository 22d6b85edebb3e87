"""The generations of NVIDIA's cards, and what a program loses on an older one."""

import re

# The oldest first: how its models are named, and what came with it.
_GENERATIONS = (
    (r"K[248]0\w?|M[46]0|P4|P40|P100|GTX", ()),
    (r"V100S?|TITAN V", ("tensor cores",)),
    (r"T4|RTX 20[0-9]0|Quadro RTX|TITAN RTX", ()),
    (r"A(?:2|10G?|16|30|40|100|800|[2-6][05]00)|RTX 30[0-9]0", ("bf16", "TF32")),
    (r"L(?:4|20|40S?)|Ada|RTX 40[0-9]0", ("fp8",)),
    (r"G?H(?:20|100|200|800)", ()),
    (r"G?B[123]00|Blackwell|RTX 50[0-9]0", ("fp4",)),
)


def lacks(model: str | None, held: str | None) -> list[str] | None:
    """Returns what a model lacks of the one that a job held, or None if it is not known to be older."""
    new, old = _generation(model), _generation(held)
    if new is None or old is None or new >= old:
        return None
    return [feature for _, features in _GENERATIONS[new + 1 : old + 1] for feature in features]


def has_feature(model: str | None, feature: str) -> bool:
    """Returns whether a model is known to have a feature, such as TF32."""
    number = _generation(model)
    return number is not None and any(feature in features for _, features in _GENERATIONS[: number + 1])


def _generation(model: str | None) -> int | None:
    fitting = (
        number for number, (names, _) in enumerate(_GENERATIONS) if re.search(rf"\b(?:{names})\b", model or "", re.I)
    )
    return max(fitting, default=None)
