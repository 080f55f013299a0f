"""Posts a letter with a plain AMQP client, and prints its receipt.

    pip install pika
    python letters_amqp.py BROKER_URL FROM_ADDRESS TO_ADDRESS FILE

It shows the messages of ../mail-programs.md. The file may have up to 700 KiB.
"""

import base64
import json
import sys
import uuid
from pathlib import Path

import pika

NODE = "example"


def post(broker: str, sender: str, to: str, file: Path) -> None:
    channel = pika.BlockingConnection(pika.URLParameters(broker)).channel()
    channel.confirm_delivery()
    receipts = f"Q.status.{NODE}.{sender}"
    channel.queue_declare(receipts, durable=True, arguments={"x-max-length": 50000, "x-expires": 86400000})
    channel.queue_bind(receipts, "towpath.status", f"*.letter-receipt.{NODE}.{sender}")

    content = base64.b64encode(file.read_bytes()).decode()
    letter = {"id": uuid.uuid4().hex, "name": file.name, "content": content}
    message = {"v": 1, "kind": "letters", "source": NODE, "from": sender, "address": to, "items": [letter]}
    persistent = pika.BasicProperties(delivery_mode=2)

    def publish() -> None:
        """Raises UnroutableError for an unknown address, and NackError while its queue is full."""
        channel.basic_publish("towpath.mail", f"{NODE}.{to}", json.dumps(message), persistent, mandatory=True)

    publish()
    for delivery, _properties, body in channel.consume(receipts, inactivity_timeout=600):
        if delivery is None:
            # The broker may have lost it. The same id is delivered only once.
            publish()
            continue
        channel.basic_ack(delivery.delivery_tag or 0)
        for receipt in json.loads(body or "{}")["items"]:
            if receipt["id"] == letter["id"]:
                print(receipt["outcome"], receipt.get("reason", ""))
                return


if __name__ == "__main__":
    post(sys.argv[1], sys.argv[2].upper(), sys.argv[3].upper(), Path(sys.argv[4]))
