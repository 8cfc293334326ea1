<?php

declare(strict_types=1);

return [
    'default' => 'app',
    'migrations' => 'migrations',
    'connections' => [
        'app' => [
            'url' => env('DATABASE_URL'),
            'charset' => str_starts_with(env('DATABASE_URL', ''), 'mysql:') ? 'utf8mb4' : 'utf8',
            'prefix' => env('DATABASE_PREFIX', ''),
        ],
    ],
    'redis' => [
        'client' => env('REDIS_CLIENT', 'phpredis'),
        'default' => ['url' => env('REDIS_URL')],
    ],
];
