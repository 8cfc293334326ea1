"""A cronce worker whose job only checks that its payload arrived."""

import json
import os

with open(os.environ["CRONCE_JOBS"]) as jobs, open(os.environ["CRONCE_REPLY"], "a", buffering=1) as replies:
    replies.write('{"ready": true}\n')
    for line in jobs:
        if "id" not in json.loads(line)["payload"]:
            raise ValueError("the payload has no id")
        replies.write('{"done": true, "ready": true}\n')
