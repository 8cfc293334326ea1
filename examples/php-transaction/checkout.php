<?php

declare(strict_types=1);

require __DIR__ . '/database.php';

$quantity = max(1, (int) ($argv[1] ?? 1));

$db = connect();
$db->beginTransaction();

execute($db, 'INSERT INTO orders (total_cents) SELECT price_cents * ? FROM products WHERE id = 1', [$quantity]);
$orderId = (int) $db->lastInsertId();

// No node sees this row until the commit, so the job can never run ahead of its order.
$payload = json_encode(['order_id' => $orderId], JSON_THROW_ON_ERROR);
execute($db, 'INSERT INTO cronce_jobs (type, payload) VALUES (?, ?)', ['pay_order', $payload]);

$reserved = execute($db, 'UPDATE products SET stock = stock - ? WHERE id = 1 AND stock >= ?', [$quantity, $quantity]);
if ($reserved === 0) {
    // This takes the job back along with the order.
    $db->rollBack();
    fwrite(STDERR, "out of stock\n");
    exit(1);
}

$db->commit();
echo "placed order $orderId\n";
