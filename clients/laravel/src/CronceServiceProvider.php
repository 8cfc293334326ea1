<?php

declare(strict_types=1);

namespace Cronce\Laravel;

use Illuminate\Queue\QueueManager;
use Illuminate\Queue\Worker;
use Illuminate\Support\ServiceProvider;

final class CronceServiceProvider extends ServiceProvider
{
    public function register(): void
    {
        $config = $this->app->make('config');
        if (!$config->has('queue.connections.cronce')) {
            $config->set('queue.connections.cronce', require __DIR__ . '/../config/connection.php');
        }

        $this->callAfterResolving('queue', function (QueueManager $manager): void {
            $manager->addConnector('cronce', fn () => new CronceConnector($this->app->make('db')));
        });

        // An application's own kind of worker may serve other drivers, so it gives way only under cronce.
        $this->app->extend('queue.worker', static function (Worker $worker): Worker {
            return $worker::class === Worker::class || Channel::isOffered()
                ? CronceWorker::replacing($worker)
                : $worker;
        });
    }
}
