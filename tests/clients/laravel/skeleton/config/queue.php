<?php

declare(strict_types=1);

return [
    'default' => env('QUEUE_CONNECTION', 'cronce'),
    'connections' => [
        'database' => ['driver' => 'database', 'table' => 'jobs', 'queue' => 'default', 'retry_after' => 90],
        'redis' => ['driver' => 'redis', 'connection' => 'default', 'queue' => 'default', 'retry_after' => 90],
        'sync' => ['driver' => 'sync'],
    ],
    'batching' => ['database' => 'app', 'table' => 'job_batches'],
    'failed' => ['driver' => 'database-uuids', 'database' => 'app', 'table' => 'failed_jobs'],
];
