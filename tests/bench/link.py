"""A subscriber at the far end of a slow link, which has both the broker and the producer at its other end."""

import asyncio
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from files import move_in
from mirrors import towpath
from results import Result, figure, medians
from rig import MIB, Rig, free_port

ROUND_TRIP, BITS_A_SECOND = 0.1, 100e6
FILES = 100


class Wire:
    """One direction, which all connections share. It has no losses, and no slow start."""

    free_at = 0.0

    async def carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        flight: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

        async def land() -> None:
            while (piece := await flight.get())[1]:
                await asyncio.sleep(piece[0] - time.monotonic())
                writer.write(piece[1])
                await writer.drain()

        landing = asyncio.create_task(land())
        with suppress(ConnectionError):
            while piece := await reader.read(16384):
                self.free_at = max(self.free_at, time.monotonic()) + len(piece) * 8 / BITS_A_SECOND
                flight.put_nowait((self.free_at + ROUND_TRIP / 2, piece))
                # As a router's would, its buffer holds 20 ms.
                await asyncio.sleep(self.free_at - time.monotonic() - 0.02)
        flight.put_nowait((0, b""))
        with suppress(ConnectionError):
            await landing
        writer.close()


@contextmanager
def slow_link(*ports: int) -> Iterator[list[int]]:
    """Yields a port on loopback that leads to each of these."""
    loop, up, down = asyncio.new_event_loop(), Wire(), Wire()

    def lead_to(port: int) -> int:
        async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            await asyncio.sleep(ROUND_TRIP)
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(up.carry(reader, far_writer), down.carry(far_reader, writer))

        return int(
            loop.run_until_complete(asyncio.start_server(connect, "127.0.0.1")).sockets[0].getsockname()[1]
        )

    entrances = [lead_to(port) for port in ports]
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield entrances


def far(rig: Rig) -> Iterator[Result]:
    def once() -> float:
        port, broker_port = free_port(), urlsplit(rig.broker).port or 0
        with slow_link(port, broker_port) as (to_files, to_broker):
            keys = f"listen = '127.0.0.1:{port}'\nadvertise = 'http://127.0.0.1:{to_files}'"
            with towpath(
                rig, node=keys, broker=rig.broker.replace(f":{broker_port}", f":{to_broker}")
            ) as pair:
                return move_in(pair, FILES, MIB)

    (seconds,) = medians(rig, once)
    share = FILES * MIB * 8 / BITS_A_SECOND / seconds
    work = f"{FILES} files of 1 MiB, 100 ms round trip"
    yield Result(
        work, figure(seconds, "s"), "a link of 100 Mbit/s", f"{share:.0%} of it", "80%", share >= 0.8
    )
