#!/bin/sh
# With an idempotency key, repeating a request whose answer was lost makes no second job.
curl --silent --show-error --fail-with-body "${CRONCE_URL:-http://127.0.0.1:7070}/v1/jobs" \
  --header "Authorization: Bearer ${CRONCE_TOKEN:?}" \
  --header 'Content-Type: application/json' \
  --data '{"type": "sync_order", "payload": {"order_id": 1001}, "idempotency_key": "order-1001"}'
