import json
import os
import sys
from email.message import EmailMessage
from pathlib import Path

given = json.load(sys.stdin)
payload, counts = given["payload"], given["counts"]
# The jobs without success come first, so they are there even if not all inputs fit.
problems = [job for job in given["inputs"] if job["state"] != "succeeded"]

mail = EmailMessage()
mail["To"] = payload["notify"]
mail["Subject"] = f"Import of {payload['file']}: {counts['failed']} failed, {counts['cancelled']} cancelled"
lines = [f"{job['label'] or job['type']}: {job['error']}\n" for job in problems]
mail.set_content("".join(lines) or "Every row was imported.")

# To send it, pipe these bytes to `sendmail -t` instead.
outbox = Path("outbox")
outbox.mkdir(exist_ok=True)
(outbox / f"{os.environ['CRONCE_FLOW']}.eml").write_bytes(mail.as_bytes())
