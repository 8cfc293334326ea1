<?php

declare(strict_types=1);

require __DIR__ . '/database.php';

$duplicateEntry = 1062;

/** @var array{order_id: int} $payload */
$payload = json_decode((string) stream_get_contents(STDIN), true, flags: JSON_THROW_ON_ERROR);
$orderId = (int) $payload['order_id'];

// The same for every attempt of this job. A payment provider's API would be given it too.
$key = getenv('CRONCE_IDEMPOTENCY_KEY') ?: throw new RuntimeException('run this as a cronce job');

try {
    execute(
        connect(),
        'INSERT INTO payments (order_id, amount_cents, idempotency_key)
         SELECT id, total_cents, ? FROM orders WHERE id = ?',
        [$key, $orderId],
    );
    echo "paid order $orderId\n";
} catch (PDOException $error) {
    if (($error->errorInfo[1] ?? null) !== $duplicateEntry) {
        throw $error;
    }
    echo "order $orderId was paid by an earlier attempt\n";
}

// A failure from here on, like a crash, retries the whole job with the money already taken.
if (file_put_contents(__DIR__ . "/receipts/$orderId.txt", "Thank you for order $orderId.\n") === false) {
    exit(1);
}
