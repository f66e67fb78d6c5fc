"""Options that every channel and server shares."""

from contextlib import suppress
from ipaddress import ip_address

from .limits import MAX_MESSAGE_BYTES

RUN_ID_HEADER = "onbrief-run-id"
TENANT_HEADER = "onbrief-tenant"
# On a call made for a stored run, which gives way to calls that somebody is waiting on.
BACKGROUND_HEADER = "onbrief-background"

_MESSAGE_SIZES = [
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
]
CHANNEL_OPTIONS = [
    *_MESSAGE_SIZES,
    # A retry policy would be spending that no budget sees. Without one, gRPC resends only a call
    # that the server never took, as when it crosses a shutdown on the wire.
    ("grpc.service_config_disable_resolution", 1),
    # A proxy set for downloads must not receive briefs and images.
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
]
# A peer that is frozen, or whose machine has gone, closes nothing. Pings find it out.
KEEPALIVE_OPTIONS = [
    ("grpc.keepalive_time_ms", 4_000),
    ("grpc.keepalive_timeout_ms", 8_000),
    ("grpc.http2.ping_timeout_ms", 8_000),
    ("grpc.http2.max_pings_without_data", 0),
]
SERVER_OPTIONS = [
    *_MESSAGE_SIZES,
    # Otherwise a second server on a port silently takes half of the first one's calls.
    ("grpc.so_reuseport", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 1_000),
    ("grpc.keepalive_permit_without_calls", 1),
    # Frees the work of a caller that vanished.
    ("grpc.keepalive_time_ms", 30_000),
]


def is_loopback(address: str) -> bool:
    """Of a HOST:PORT."""
    host = address.rpartition(":")[0].strip("[]").lower()
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"
