<?php

declare(strict_types=1);

namespace Cronce\Laravel;

use Closure;
use Illuminate\Queue\Worker;
use Illuminate\Queue\WorkerOptions;
use Throwable;

/**
 * Laravel's worker, which also tells cronce when a job has ended. No event marks that moment in every version.
 * On a connection of another driver it changes nothing.
 *
 * @internal
 */
final class CronceWorker extends Worker
{
    /** How often a worker that may take no jobs looks whether it may again, or should exit. */
    private const PAUSE_SECONDS = 0.25;

    /** This is set only on a cronce connection. */
    private ?Channel $channel = null;
    private WorkerOptions $workOptions;
    private mixed $restartAtStart = null;
    private ?CronceJob $runningJob = null;
    private bool $isHeldUp = false;

    public static function replacing(Worker $worker): self
    {
        return new self(
            $worker->manager,
            $worker->events,
            $worker->exceptions,
            $worker->isDownForMaintenance,
            $worker->resetScope,
        );
    }

    public function daemon($connectionName, $queue, WorkerOptions $options): mixed
    {
        $this->connect($connectionName, $options);

        return parent::daemon($connectionName, $queue, $options);
    }

    public function runNextJob($connectionName, $queue, WorkerOptions $options): void
    {
        $this->connect($connectionName, $options);
        parent::runNextJob($connectionName, $queue, $options);
    }

    public function process($connectionName, $job, WorkerOptions $options): void
    {
        try {
            parent::process($connectionName, $job, $options);
        } catch (Throwable $error) {
            if ($job instanceof CronceJob) {
                $job->noteException($error);
            }
            throw $error;
        }
    }

    /** Laravel calls this when a job times out, with more arguments in later versions. */
    public function kill($status = 0, ...$details)
    {
        try {
            $job = $this->runningJob;
            $job?->reportTimeout(
                (int) $this->timeoutForJob($job, $this->workOptions),
                $this->calculateBackoff($job, $this->workOptions),
            );
        } finally {
            parent::kill(...[$status, ...$details]);
        }
    }

    public function sleep($seconds): void
    {
        if ($this->channel === null || !$this->shouldQuit) {
            parent::sleep($seconds);
        }
    }

    protected function runJob($job, $connectionName, WorkerOptions $options): void
    {
        if (!$job instanceof CronceJob) {
            parent::runJob($job, $connectionName, $options);

            return;
        }

        $this->runningJob = $job;
        Cronce::reportTo($this->channel);
        try {
            $this->prepareIfRetried($job);
            parent::runJob($job, $connectionName, $options);
        } finally {
            // The alarm of a job that has ended must not go off during `--rest`.
            if ($this->supportsAsyncSignals()) {
                $this->resetTimeoutHandler();
            }
            Cronce::reportTo(null);
            $this->runningJob = null;
            $job->end();
        }
    }

    protected function daemonShouldRun(WorkerOptions $options, $connectionName, $queue): bool
    {
        $shouldRun = parent::daemonShouldRun($options, $connectionName, $queue);
        if ($this->channel !== null && !$shouldRun) {
            if (!$this->isHeldUp) {
                // cronce shows this in its problem about a worker that is not ready.
                $cause = $this->isDown() ? 'the application is in maintenance mode' : 'this worker is paused';
                fwrite(STDERR, "Taking no jobs, since $cause.\n");
            }
            $this->shouldQuit = $this->shouldQuit || $this->channel->hasEnded();
        }
        $this->isHeldUp = !$shouldRun;

        return $shouldRun;
    }

    /** Under cronce `take()` looks for a restart, and a second look would cost each job another cache read. */
    protected function queueShouldRestart($lastRestart): bool
    {
        return $this->channel === null && parent::queueShouldRestart($lastRestart);
    }

    private function connect(?string $connectionName, WorkerOptions $options): void
    {
        $queue = $this->manager->connection($connectionName);
        if (!$queue instanceof CronceQueue) {
            return;
        }
        $queue->receiveFrom($this->channel ??= Channel::open());
        $options->sleep = self::PAUSE_SECONDS;
        $this->workOptions = $options;
        $this->restartAtStart = $this->getTimestampOfLastQueueRestart();
        // This also keeps Laravel from waiting while the queue in `--queue` is paused, when cronce has other queues.
        self::popUsing($this->name, fn (Closure $pop, string $names) => $this->take(fn () => $pop($names)));
    }

    /**
     * Waits for a job. Laravel's checks from before the wait may be minutes old by its end, so they are made again.
     *
     * @param Closure(): ?CronceJob $pop
     */
    private function take(Closure $pop): ?CronceJob
    {
        $job = null;
        try {
            $job = $this->shouldQuit ? null : $pop();
            if ($job === null || parent::queueShouldRestart($this->restartAtStart)) {
                $this->shouldQuit = true;
            } elseif (!$this->shouldQuit && !$this->paused && !$this->isDown() && !$this->isInPausedQueue($job)) {
                return $job;
            }
        } catch (Throwable $error) {
            // If the cause lasts, the next process fails to start, and cronce shows why.
            $this->shouldQuit = true;
            $this->exceptions->report($error);
        }
        $job?->decline();

        return null;
    }

    private function isDown(): bool
    {
        return !$this->workOptions->force && ($this->isDownForMaintenance)();
    }

    /** Only later versions of Laravel can pause a queue. */
    private function isInPausedQueue(CronceJob $job): bool
    {
        return (self::$pausable ?? true)
            && method_exists($this->manager, 'isPaused')
            && $this->manager->isPaused($job->getConnectionName(), $job->getQueue());
    }

    private function prepareIfRetried(CronceJob $job): void
    {
        try {
            if ($job->forgivenAttempts() > 0) {
                OperatorRetry::prepare($job, $this->cache);
            }
        } catch (Throwable $error) {
            // The operator asked for a run, and a missing failed_jobs table is no reason to deny it.
            $this->exceptions->report($error);
        }
    }
}
