import json
import os
import sys
import traceback
from pathlib import Path
from typing import TypedDict


class Payload(TypedDict):
    template: str
    names: list[str]


def reply(**fields: object) -> None:
    print(json.dumps(fields), file=replies, flush=True)


def write_letters(job_id: int, payload: Payload) -> dict[str, object]:
    template, names = payload["template"], payload["names"]
    if "{name}" not in template:
        raise ValueError("the template has no {name}")
    folder = Path(f"letters/{job_id}")
    folder.mkdir(parents=True, exist_ok=True)
    for number, name in enumerate(names, start=1):
        (folder / f"{number}.txt").write_text(template.replace("{name}", name), encoding="utf-8")
        print(f"wrote to {name}")
        reply(progress=number / len(names), message=f"letter {number} of {len(names)}")
    return {"folder": str(folder), "letters": len(names)}


with (
    open(os.environ["CRONCE_JOBS"], encoding="utf-8") as jobs,
    open(os.environ["CRONCE_REPLY"], "a", encoding="utf-8") as replies,
):
    reply(ready=True)
    # The input ends when cronce wants this process to exit.
    for line in jobs:
        job = json.loads(line)
        try:
            reply(result=write_letters(job["id"], job["payload"]))
        except Exception as error:  # noqa: BLE001 (one failed job must not end the worker)
            traceback.print_exc(file=sys.stdout)
            reply(error=f"{type(error).__name__}: {error}")
        # Python buffers stdout, and what arrives after `done` is no longer this job's output.
        sys.stdout.flush()
        reply(done=True, ready=True)
