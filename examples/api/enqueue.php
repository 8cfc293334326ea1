<?php

declare(strict_types=1);

$job = [
    'type' => 'sync_order',
    'payload' => ['order_id' => 1001],
    // With this, repeating a request whose answer was lost makes no second job.
    'idempotency_key' => 'order-1001',
];

$token = getenv('CRONCE_TOKEN') ?: '';
$request = curl_init((getenv('CRONCE_URL') ?: 'http://127.0.0.1:7070') . '/v1/jobs');
curl_setopt_array($request, [
    CURLOPT_HTTPHEADER => ["Authorization: Bearer $token", 'Content-Type: application/json'],
    CURLOPT_POSTFIELDS => json_encode($job, JSON_THROW_ON_ERROR),
    CURLOPT_RETURNTRANSFER => true,
    CURLOPT_TIMEOUT => 10,
]);
$answer = curl_exec($request);
$status = (int) curl_getinfo($request, CURLINFO_RESPONSE_CODE);

// 201 is a new job, and 200 one that already existed.
if (!is_string($answer) || !in_array($status, [200, 201], true)) {
    $cause = is_string($answer) ? $answer : curl_error($request);
    throw new RuntimeException("could not enqueue ($status): $cause");
}
echo $answer, "\n";
