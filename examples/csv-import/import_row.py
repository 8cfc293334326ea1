import json
import os
from pathlib import Path


def import_customer(row: dict[str, str]) -> dict[str, object]:
    if "@" not in (row["email"] or ""):
        # A bad row would fail every time, so it gets no retry.
        return {"error": f"{row['email']!r} is not an address", "retry": False}
    folder = Path("customers")
    folder.mkdir(exist_ok=True)
    (folder / f"{int(row['id'])}.json").write_text(json.dumps(row), encoding="utf-8")
    return {}


with (
    open(os.environ["CRONCE_JOBS"], encoding="utf-8") as jobs,
    open(os.environ["CRONCE_REPLY"], "a", encoding="utf-8") as replies,
):
    print(json.dumps({"ready": True}), file=replies, flush=True)
    for line in jobs:
        reply = import_customer(json.loads(line)["payload"]["row"])
        print(json.dumps({**reply, "done": True, "ready": True}), file=replies, flush=True)
