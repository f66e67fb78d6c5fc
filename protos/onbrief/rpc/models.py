"""Whether work done by one model still counts as another's."""

import re
from collections.abc import Mapping

from onbrief.v1.common_pb2 import Model

_LOOPBACK = re.compile(r"^(127\.0\.0\.1|\[::1\])(?=:|$)")
_USUAL_PORT = re.compile(r":(80|443)$")


def changed_roles(before: Mapping[str, Model], now: Mapping[str, Model]) -> list[str]:
    return [role for role in before if role in now and not _is_same(before[role], now[role])]


def _is_same(before: Model, now: Model) -> bool:
    return (
        before.name == now.name
        and _normalised(before.revision) == _normalised(now.revision)
        # Storage version 1 has no settings.
        and before.settings in ("", now.settings)
    )


def _normalised(revision: str) -> str:
    """An outside server's revision is its host, which has several spellings."""
    host = re.sub(r"\.(?=:|$)", "", revision.lower())
    return _LOOPBACK.sub("localhost", _USUAL_PORT.sub("", host))
