<?php

declare(strict_types=1);

use Illuminate\Contracts;
use Illuminate\Foundation;

require_once __DIR__ . '/framework.php';
require_once __DIR__ . '/../vendor/autoload.php';

// This older way to build an application works in every version.
$app = new Foundation\Application(dirname(__DIR__));
$app->singleton(Contracts\Console\Kernel::class, Foundation\Console\Kernel::class);
$app->singleton(Contracts\Debug\ExceptionHandler::class, Foundation\Exceptions\Handler::class);

return $app;
