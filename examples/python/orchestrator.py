"""Runs one shell command in a Firecracker-style guest, exactly once, across broken connections.

Usage: orchestrator.py VSOCK_SOCKET COMMAND. docs/clients.md says how to generate the stubs.
"""

import asyncio
import contextlib
import functools
import sys
import tempfile
import time
import uuid

import grpc
from guestd.v1 import exec_pb2, exec_pb2_grpc, guest_pb2, guest_pb2_grpc

AGENT_PORT = 7070
PATIENCE_SECONDS = 30
CHANNEL_OPTIONS = [
    # grpcio would send the socket's path as the authority, which HTTP/2 does not allow.
    ("grpc.default_authority", "localhost"),
    ("grpc.max_receive_message_length", 12 << 20),
    # Notice a dead connection, and come back, within the agent's lease of 10 seconds.
    ("grpc.keepalive_time_ms", 4000),
    ("grpc.http2.ping_timeout_ms", 4000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
]


async def pump(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with contextlib.closing(sink), contextlib.suppress(OSError):
        while data := await source.read(1 << 16):
            sink.write(data)
            await sink.drain()


async def bridge(
    vsock_socket: str, from_grpc: asyncio.StreamReader, to_grpc: asyncio.StreamWriter
) -> None:
    """Dials the guest on behalf of grpcio, which has no hook for that."""
    endings = (OSError, asyncio.TimeoutError, asyncio.CancelledError)
    with contextlib.closing(to_grpc), contextlib.suppress(*endings):
        from_guest, to_guest = await asyncio.open_unix_connection(vsock_socket)
        with contextlib.closing(to_guest):
            to_guest.write(f"CONNECT {AGENT_PORT}\n".encode())
            if (await asyncio.wait_for(from_guest.readline(), 5)).startswith(b"OK "):
                await asyncio.gather(pump(from_grpc, to_guest), pump(from_guest, to_grpc))


async def run(channel: grpc.aio.Channel, command: str) -> exec_pb2.Record:
    """Copies the command's output to ours, and returns its record."""
    guest, execute = guest_pb2_grpc.GuestStub(channel), exec_pb2_grpc.ExecStub(channel)
    info = await guest.Info(guest_pb2.InfoRequest(), wait_for_ready=True, timeout=PATIENCE_SECONDS)
    checkpoint_time = time.monotonic()
    name = uuid.uuid4().hex
    start = exec_pb2.RunRequest(id=name, lease_id=name, command=command)
    resume = exec_pb2.AttachRequest(id=name, lease_id=name, reclaim=True)
    has_started = False
    while True:
        try:
            async for event in execute.Attach(resume) if has_started else execute.Run(start):
                match event.WhichOneof("event"):
                    case "started":
                        has_started, resume.run_key = True, event.started.run_key
                    case "stdout":
                        sys.stdout.buffer.write(event.stdout.data)
                        sys.stdout.buffer.flush()
                        resume.stdout_offset = event.stdout.next_offset
                    case "stderr":
                        sys.stderr.buffer.write(event.stderr.data)
                        sys.stderr.buffer.flush()
                        resume.stderr_offset = event.stderr.next_offset
                    case "gap":
                        raise RuntimeError(f"{event.gap.length} bytes of output are lost")
                    case "result":
                        return event.result
        except grpc.aio.AioRpcError as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE:
                raise
        await asyncio.sleep(0.1)
        await asyncio.wait_for(channel.channel_ready(), PATIENCE_SECONDS)
        # The first attempt may have arrived. With this guard the agent joins it, or refuses if it
        # cannot tell; it never runs the command twice.
        start.retry.checkpoint.CopyFrom(info.checkpoint)
        start.retry.elapsed.FromMilliseconds(int((time.monotonic() - checkpoint_time) * 1000))


async def main(vsock_socket: str, command: str) -> int:
    with tempfile.TemporaryDirectory() as private:
        path = f"{private}/bridge.sock"
        await asyncio.start_unix_server(functools.partial(bridge, vsock_socket), path)
        async with grpc.aio.insecure_channel(f"unix://{path}", CHANNEL_OPTIONS) as channel:
            record = await run(channel, command)
    if record.outcome == exec_pb2.EXITED:
        return record.exit_code
    print(exec_pb2.Outcome.Name(record.outcome), record.error, file=sys.stderr)
    return 125


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        sys.exit(asyncio.run(main(sys.argv[1], sys.argv[2])))
    except (grpc.aio.AioRpcError, asyncio.TimeoutError, RuntimeError) as failure:
        print(repr(failure), file=sys.stderr)
        sys.exit(125)
