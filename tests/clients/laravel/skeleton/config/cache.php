<?php

declare(strict_types=1);

return [
    'default' => env('CACHE_DRIVER', 'database'),
    'prefix' => '',
    'stores' => [
        'array' => ['driver' => 'array'],
        'database' => ['driver' => 'database', 'table' => 'cache'],
        'file' => ['driver' => 'file', 'path' => storage_path('framework/cache')],
        'redis' => ['driver' => 'redis'],
    ],
];
