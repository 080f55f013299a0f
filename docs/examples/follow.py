"""Follows a Towpath share with a plain AMQP client, and saves its files.

    pip install pika blake3
    python follow.py BROKER_URL SOURCE.SHARE FOLDER

It shows the wire format of ../wire.md. It neither retries nor catches up; service.py does.
"""

import base64
import hashlib
import http.client
import json
import os
import ssl
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pika
from blake3 import blake3


class Gone(OSError):
    """The share no longer has this content, so a later notice follows."""


def download(url: str, pin: str | None) -> bytes:
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=30)
    if parts.scheme == "https":
        context = ssl.create_default_context()
        if pin:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        connection = http.client.HTTPSConnection(parts.netloc, timeout=30, context=context)
        connection.connect()
        certificate = connection.sock.getpeercert(binary_form=True) or b""
        if pin and hashlib.sha256(certificate).hexdigest() != pin:
            raise OSError("the server's certificate is not the pinned one")
    connection.request("GET", parts.path)
    response = connection.getresponse()
    if response.status != 200:
        raise (Gone if response.status == 410 else OSError)(f"the server answers {response.status}")
    return response.read()


def replace(file: Path, content: bytes) -> None:
    """Whole or not at all, and flushed."""
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(".towpath-draft")
    with draft.open("wb") as writer:
        writer.write(content)
        writer.flush()
        os.fsync(writer.fileno())
    draft.replace(file)
    folder = os.open(file.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


def save(item: dict[str, Any], pin: str | None, folder: Path) -> None:
    name = os.fsdecode(base64.b64decode(item["path_b64"])) if "path_b64" in item else item["path"]
    target = (folder / name).resolve()
    if not target.is_relative_to(folder):
        raise OSError("the path leaves the folder")
    if item["op"] == "remove":
        target.unlink(missing_ok=True)
        return
    content = base64.b64decode(item["content"]) if "content" in item else download(item["url"], pin)
    if blake3(content).hexdigest() != item["blake3"]:
        raise OSError("the content is not what was announced")
    replace(target, content)


def follow(broker: str, share: str, folder: Path) -> None:
    channel = pika.BlockingConnection(pika.URLParameters(broker)).channel()
    channel.exchange_declare("towpath.data", "topic", durable=True)
    queue = f"Q.{share}.example"
    channel.queue_declare(queue, durable=True, arguments={"x-max-length": 50000, "x-expires": 86400000})
    channel.queue_bind(queue, "towpath.data", f"{share}.#")

    def handle(_channel: object, delivery: Any, _properties: object, body: bytes) -> None:
        message = json.loads(body)
        for item in message["items"] if message["kind"] == "files" else []:
            try:
                save(item, message.get("pin"), folder)
            except OSError as error:
                print(f"{item['path']!r}: {error}", file=sys.stderr)
        channel.basic_ack(delivery.delivery_tag)

    channel.basic_consume(queue, handle)
    print("following", share, flush=True)
    channel.start_consuming()


if __name__ == "__main__":
    follow(sys.argv[1], sys.argv[2], Path(sys.argv[3]).resolve())
