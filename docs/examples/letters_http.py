"""Posts a letter through a mailbox's HTTP API, waits until it is delivered, and empties the inbox.

    MAIL_TOKEN=... python letters_http.py NODE_URL ADDRESS FILE FOLDER

It shows the API of ../mail-programs.md, and needs nothing but Python.
"""

import json
import os
import sys
import time
import uuid
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener


class Mailbox:
    def __init__(self, url: str, token: str) -> None:
        self.url = f"{url}/api/v1"
        self.token = token

    def call(self, method: str, path: str, body: bytes | None = None, key: str | None = None) -> bytes:
        headers = {"Authorization": f"Bearer {self.token}"} | ({"Idempotency-Key": key} if key else {})
        request = Request(self.url + path, body, headers, method=method)
        with build_opener(ProxyHandler({})).open(request, timeout=60) as answer:
            return bytes(answer.read())

    def post(self, to: str, file: Path, key: str) -> Any:
        """After an error, call this again with the same key: the letter is still posted only once."""
        query = urlencode({"to": to, "name": file.name})
        return json.loads(self.call("POST", f"/letters?{query}", file.read_bytes(), key))

    def outcome(self, letter: Any) -> str:
        while letter["stage"] in ("waiting", "posted"):
            time.sleep(0.2)
            letter = json.loads(self.call("GET", f"/letters/{letter['id']}"))
        return str(letter["stage"])

    def empty_into(self, folder: Path) -> None:
        while files := json.loads(self.call("GET", "/inbox")):
            for file in files:
                path = f"/inbox/{file['number']}"
                # Saved first, confirmed second. A crash between the two repeats only the saving.
                (folder / f"{file['number']}.{file['kind']}").write_bytes(self.call("GET", path))
                self.call("DELETE", path)
                print(file["kind"], file["name"], "from", file["from"])


if __name__ == "__main__":
    url, to, file, folder = sys.argv[1:]
    mailbox = Mailbox(url, os.environ["MAIL_TOKEN"])
    print(mailbox.outcome(mailbox.post(to, Path(file), key=str(uuid.uuid4()))))
    Path(folder).mkdir(exist_ok=True)
    mailbox.empty_into(Path(folder))
