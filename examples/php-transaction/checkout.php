<?php

declare(strict_types=1);

require __DIR__ . '/database.php';

$quantity = max(1, (int) ($argv[1] ?? 1));

$db = connect();
$db->beginTransaction();

$db->prepare('INSERT INTO orders (total_cents) SELECT price_cents * ? FROM products WHERE id = 1')
    ->execute([$quantity]);
$orderId = (int) $db->lastInsertId();

// No node sees this row until the commit, so the job can never run ahead of its order.
$db->prepare('INSERT INTO cronce_jobs (type, payload) VALUES (?, ?)')
    ->execute(['pay_order', json_encode(['order_id' => $orderId], JSON_THROW_ON_ERROR)]);

$reserve = $db->prepare('UPDATE products SET stock = stock - ? WHERE id = 1 AND stock >= ?');
$reserve->execute([$quantity, $quantity]);
if ($reserve->rowCount() === 0) {
    // This takes the job back along with the order.
    $db->rollBack();
    fwrite(STDERR, "out of stock\n");
    exit(1);
}

$db->commit();
echo "placed order $orderId\n";
