"""The interface of a plugin that reads deployments from what starts their servers."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import attrs


@attrs.frozen(kw_only=True)
class KnownModel:
    """What a server's flags mean depends on these facts about its checkpoint."""

    name: str
    """What the spec calls it."""
    has_experts: bool
    context: float
    is_quantized: bool
    source: str | None = None
    """Where the served checkpoint is, if the model's own `source` is another of the same shape."""
    attention: frozenset[str] = frozenset()
    """The kinds that its layers have, such as `gqa`."""
    has_some_windows: bool = False
    """Whether some of its `gqa` layers have a sliding window, and others none."""


@attrs.frozen(kw_only=True)
class LaunchFile:
    """A script or a manifest, and all that an importer may look at beside it."""

    name: str
    text: str
    variables: Mapping[str, str]
    """The user's values, which take the place of the file's own."""
    read: Callable[[str], str | None]
    """The text at a path as seen from the file, or None where there is no such file."""
    model: Callable[[str, str | None], KnownModel]
    """The served model, from its repository or folder and its revision. The user may have named another."""
    drafter: Callable[[str], KnownModel]


@attrs.frozen(kw_only=True)
class Imported:
    """One deployment, without its workload."""

    name: str | None
    fields: Mapping[str, float | bool | str]
    """By path. A text is a name in the catalogue or a kind, and a block that has one may have fields too."""
    unexpressed: Sequence[str] = ()
    """Flags that may change performance, and that no field stands for."""
    notes: Sequence[str] = ()


class Importer:
    name: ClassVar[str]

    def deployments(self, file: LaunchFile) -> Sequence[Imported]:
        """Nothing where the file starts no server that it knows. Raises `LoadError` rather than guess a setting."""
        raise NotImplementedError
