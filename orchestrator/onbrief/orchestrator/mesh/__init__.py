"""The orchestrator's connections to the model services."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import structlog
from google.protobuf.message import Message

from onbrief.rpc.channels import BACKGROUND_HEADER, RUN_ID_HEADER, TENANT_HEADER
from onbrief.services.profile import MeshSettings
from onbrief.services.runtime.caller import IN_BACKGROUND, TENANT
from onbrief.services.runtime.tasks import cancel_all
from onbrief.services.runtime.tracing import trace_headers

from .pods import Pods, Undelivered

__all__ = ["GrpcMesh", "Mesh", "Undelivered"]

KUBERNETES = "kubernetes://"

Vet = Callable[[Any], None]


class Mesh(Protocol):
    async def call(
        self, service: str, method: str, request: Message, seconds: float, vet: Vet
    ) -> Any:
        """One attempt, which returns a response that `vet` let by, or raises OnbriefError."""


class GrpcMesh:
    def __init__(self, addresses: Mapping[str, str], tls: MeshSettings | None = None) -> None:
        """Each address is a list with commas, or kubernetes://SERVICE.NAMESPACE:PORT."""
        self._pods: dict[str, Pods] = {}
        self._watches: list[asyncio.Task[None]] = []
        for service, address in addresses.items():
            if address.startswith(KUBERNETES):
                from .discovery import Target, follow

                target = Target.parse(address.removeprefix(KUBERNETES))
                pods = Pods(service, address, tls, certified_as=target.service)
                self._watches.append(asyncio.create_task(follow(target, pods.set_addresses)))
            else:
                pods = Pods(service, address, tls)
                pods.set_addresses(address.replace(",", " ").split())
            self._pods[service] = pods

    @property
    def services(self) -> list[str]:
        return list(self._pods)

    async def listed(self) -> None:
        """Returns once it is known where each service's pods are, if it has any."""
        for pods in self._pods.values():
            await pods.listed.wait()

    async def call(
        self, service: str, method: str, request: Message, seconds: float, vet: Vet = lambda _: None
    ) -> Any:
        headers = {
            RUN_ID_HEADER: structlog.contextvars.get_contextvars().get("run_id"),
            TENANT_HEADER: TENANT.get(),
            BACKGROUND_HEADER: "1" * IN_BACKGROUND.get(),
            **trace_headers(),
        }
        metadata = [(name, value) for name, value in headers.items() if value]
        async with self._pods[service].one_for(_subject(request)) as stub:
            response = await getattr(stub, method)(request, timeout=seconds, metadata=metadata)
            vet(response)
            return response

    async def close(self) -> None:
        await cancel_all(self._watches)
        for pods in self._pods.values():
            await pods.close()


def _subject(request: Any) -> object:
    """What a pod that has served a call like this will not have to encode again."""
    for files in (getattr(request, "references", None), getattr(request, "images", None)):
        if files:
            return files[0][-64:]
    text = getattr(request, "prompt", None) or getattr(request, "brief", None)
    # A PNG ends in a checksum of its pixels.
    return text or getattr(request, "image", b"")[-64:]
