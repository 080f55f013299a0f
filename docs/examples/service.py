"""A service that publishes into a Towpath share, or follows one and misses nothing.

    pip install pika blake3
    export TOWPATH_API=http://127.0.0.1:7460 TOWPATH_TOKEN=... BROKER_URL=amqp://...
    python service.py put SOURCE.SHARE PATH FILE
    python service.py delete SOURCE.SHARE PATH
    python service.py files SOURCE.SHARE FOLDER    keeps FOLDER like the share
    python service.py rows SOURCE.SHARE FOLDER     keeps the share's tables in FOLDER/.state.json

Keep follow.py beside it. TOWPATH_TOKEN is the write_token for put and delete, and else the read_token.
It ends at any failure. Started again, it goes on where it was. See ../services.md.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode
from urllib.request import Request, urlopen

import pika
from follow import Gone, replace, save

NODE = "python-service"
Json = dict[str, Any]


def call(method: str, share: str, path: str, query: Json, body: bytes | None = None) -> Json:
    url = f"{os.environ['TOWPATH_API']}/api/v1/shares/{share}/{quote(path)}?{urlencode(query)}"
    headers = {"Authorization": f"Bearer {os.environ['TOWPATH_TOKEN']}"}
    with urlopen(Request(url, body, headers, method=method), timeout=60) as response:
        answer: Json = json.load(response)
    return answer


class Follower:
    """Takes a notice if it is the next one, and else asks over HTTP for what it has missed."""

    def __init__(self, source: str, share: str, folder: Path) -> None:
        self.source, self.share, self.folder = source, share, folder
        self.file = folder / ".state.json"
        self.state: Json = json.loads(self.file.read_text()) if self.file.exists() else {}
        self.channel = pika.BlockingConnection(pika.URLParameters(os.environ["BROKER_URL"])).channel()

    def take(self, notice: Json) -> None:
        raise NotImplementedError

    def catch_up(self) -> None:
        raise NotImplementedError

    def run(self) -> None:
        # It need not outlive the connection, since the journal has all that it would hold.
        queue = f"Q.{self.source}.{self.share}.{NODE}"
        self.channel.queue_declare(queue, exclusive=True, arguments={"x-max-length": 1000})
        self.channel.queue_bind(queue, "towpath.data", f"{self.source}.{self.share}.#")
        self.channel.queue_bind(queue, "towpath.status", f"{self.source}.head.{self.share}")
        self.channel.basic_qos(prefetch_count=10)
        self.catch_up()
        print("caught up", flush=True)
        for delivery, _properties, body in self.channel.consume(queue):
            message = json.loads(body or "{}")
            if message["kind"] in ("files", "rows"):
                self.take(message)
            elif message["kind"] == "head":
                if any(message[field] != self.state["position"][field] for field in ("epoch", "seq")):
                    self.catch_up()
                self.tell("progress", "progress", position=self.state["position"], backlog=0, parked=0)
            if delivery:
                self.channel.basic_ack(delivery.delivery_tag or 0)

    def commit(self, position: Json, receipts: list[Json]) -> None:
        """A receipt says that something is saved, so it goes last."""
        self.state["position"] = position
        replace(self.file, json.dumps(self.state).encode())
        if receipts:
            self.tell("receipt", "receipts", epoch=position["epoch"], items=receipts)

    def tell(self, word: str, kind: str, **fields: Any) -> None:
        share = f"{self.source}.{self.share}"
        envelope = {"v": 1, "kind": kind, "source": NODE, "to": self.source}
        message = {**envelope, "share": self.share, "subscription": share, **fields}
        self.channel.basic_publish("towpath.status", f"{NODE}.{word}.{share}", json.dumps(message))


class Files(Follower):
    def take(self, notice: Json) -> None:
        position = self.state["position"]
        items = [item for item in notice["items"] if item["seq"] > position["seq"]]
        is_next = all(item["seq"] == seq for seq, item in enumerate(items, position["seq"] + 1))
        if notice["epoch"] != position["epoch"] or not is_next:
            self.catch_up()
        elif items:
            self.apply(items, notice.get("pin"), {**position, "seq": items[-1]["seq"]})

    def catch_up(self) -> None:
        while True:
            page = call("GET", self.share, "files", {**self.state.get("position", {}), "content": "true"})
            self.apply(page["items"], page.get("pin"), page["next"])
            if not page["more"]:
                return

    def apply(self, items: list[Json], pin: str | None, position: Json) -> None:
        receipts = []
        for item in items:
            receipt: Json = {field: item[field] for field in ("seq", "path", "size") if field in item}
            try:
                save(item, pin, self.folder)
                receipts.append({**receipt, "outcome": "saved"})
            except Gone:
                receipts.append({**receipt, "outcome": "superseded"})
        self.commit(position, receipts)


class Rows(Follower):
    def take(self, notice: Json) -> None:
        if notice["after"] == self.state["position"] and "tables" in notice:
            self.apply(notice["tables"], {"epoch": notice["epoch"], "seq": notice["seq"]})
        else:
            self.catch_up()

    def catch_up(self) -> None:
        if "position" not in self.state:
            self.load()
        while True:
            changes = call("GET", self.share, "changes", self.state["position"])
            if changes.get("reset"):
                self.load()
                continue
            self.apply(changes["tables"], changes["mark"])
            if changes["mark"]["seq"] >= changes["head"]:
                return

    def load(self) -> None:
        """What changes while the pages are read comes again afterwards, among the changes."""
        listed, sections = call("GET", self.share, "tables", {}), []
        for table in listed["tables"]:
            query: Json | None = {}
            while query is not None:
                page = call("GET", self.share, f"tables/{table['table']}", query)
                sections += page["tables"]
                query = {"from": page["next"]} if "next" in page else None
        self.state["tables"] = {}
        self.apply(sections, listed["mark"])

    def apply(self, sections: list[Json], mark: Json) -> None:
        for section in sections:
            table = self.state["tables"].setdefault(section["table"], {})
            for key in section["gone"]:
                table.pop(json.dumps(key, separators=(",", ":")), None)
            for cells in section["rows"]:
                row = {column["name"]: cell for column, cell in zip(section["columns"], cells, strict=True)}
                table[json.dumps([row[name] for name in section["key"]], separators=(",", ":"))] = row
        rows = sum(len(section["rows"]) + len(section["gone"]) for section in sections)
        self.commit(mark, [{"seq": mark["seq"], "outcome": "saved", "rows": rows}] if rows else [])


if __name__ == "__main__":
    match [*sys.argv[1:2], *"".join(sys.argv[2:3]).split("."), *sys.argv[3:]]:
        case ["put", _, share, path, file]:
            print(json.dumps(call("PUT", share, f"files/{path}", {}, Path(file).read_bytes())))
        case ["delete", _, share, path]:
            print(json.dumps(call("DELETE", share, f"files/{path}", {})))
        case ["files", source, share, folder]:
            Files(source, share, Path(folder).resolve()).run()
        case ["rows", source, share, folder]:
            Rows(source, share, Path(folder).resolve()).run()
        case _:
            sys.exit(__doc__)
