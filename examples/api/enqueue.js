/**
 * @param {{type: string, payload?: unknown, idempotency_key?: string}} job
 * @returns {Promise<{id: number, created: boolean}>} once the job is committed
 */
async function enqueue(job) {
  const response = await fetch(`${process.env.CRONCE_URL ?? "http://127.0.0.1:7070"}/v1/jobs`, {
    method: "POST",
    headers: { Authorization: `Bearer ${process.env.CRONCE_TOKEN}`, "Content-Type": "application/json" },
    body: JSON.stringify(job),
    signal: AbortSignal.timeout(10_000),
  });
  const answer = await response.text();
  if (!response.ok) throw new Error(`could not enqueue (${response.status}): ${answer}`);
  return JSON.parse(answer);
}

// With an idempotency key, repeating a request whose answer was lost makes no second job.
enqueue({ type: "sync_order", payload: { order_id: 1001 }, idempotency_key: "order-1001" }).then((result) =>
  console.log(JSON.stringify(result)),
);
