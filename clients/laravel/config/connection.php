<?php

declare(strict_types=1);

// This is `queue.connections.cronce`, unless the application has an entry of that name.
return [
    'driver' => 'cronce',
    'queue' => env('CRONCE_QUEUE', 'default'),
    'connection' => env('CRONCE_DB_CONNECTION'),
    'table' => env('CRONCE_DB_TABLE'),
    'url' => env('CRONCE_API_URL'),
    'token' => env('CRONCE_API_TOKEN'),
    'after_commit' => false,
];
