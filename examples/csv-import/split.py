import csv
import json
import os
import sys

payload = json.load(sys.stdin)

with (
    open(payload["file"], encoding="utf-8-sig", newline="") as file,
    open(os.environ["CRONCE_REPLY"], "a", encoding="utf-8") as reply,
):
    rows = csv.DictReader(file)
    # The jobs are made only once this process has succeeded, so a crash half-way makes none.
    for row in rows:
        job = {"type": "import_row", "payload": {"line": rows.line_num, "row": row}}
        print(json.dumps({"enqueue": [job]}), file=reply)
