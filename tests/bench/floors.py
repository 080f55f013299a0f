"""What the disk and the broker can do with no tool in between."""

import os
from collections.abc import Iterator
from functools import partial

import pika
from results import Result, figure, medians
from rig import KIB, MIB, Rig, timed


def time_disk(rig: Rig, count: int, size: int) -> float:
    home, piece = rig.home(), os.urandom(min(size, MIB))

    def save() -> None:
        for number in range(count):
            with open(f"{home}/{number}.part", "wb", buffering=0) as file:
                file.writelines(piece for _ in range(size // len(piece)))
        os.sync()
        for number in range(count):
            os.rename(f"{home}/{number}.part", f"{home}/{number}")
        os.sync()

    return timed(save)


def time_broker(rig: Rig, count: int, size: int) -> float:
    """Each message is persistent, and is confirmed and read before the next is sent."""
    with pika.BlockingConnection(pika.URLParameters(rig.broker)) as connection:
        channel, queue, body = connection.channel(), rig.home().name, os.urandom(size)
        channel.queue_declare(queue, durable=True)
        channel.confirm_delivery()
        deliveries = channel.consume(queue, auto_ack=True)

        def pass_on() -> None:
            for _ in range(count):
                channel.basic_publish("", queue, body, pika.BasicProperties(delivery_mode=2))
                next(deliveries)

        return timed(pass_on)


def floors(rig: Rig) -> Iterator[Result]:
    for work, measure in (
        (
            "the disk: write, sync, rename and sync 10,000 files of 4 KiB",
            partial(time_disk, rig, 10_000, 4 * KIB),
        ),
        ("the disk: the same for one file of 1 GiB", partial(time_disk, rig, 1, 1024 * MIB)),
        ("the broker: 1,000 messages of 1 KiB, one at a time", partial(time_broker, rig, 1000, KIB)),
        ("the broker: 1,000 messages of 256 KiB, one at a time", partial(time_broker, rig, 1000, 256 * KIB)),
    ):
        yield Result(work, "", figure(medians(rig, measure)[0], "s"))
