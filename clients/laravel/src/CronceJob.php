<?php

declare(strict_types=1);

namespace Cronce\Laravel;

use Illuminate\Container\Container;
use Illuminate\Contracts\Queue\Job as JobContract;
use Illuminate\Queue\Jobs\Job;
use Throwable;

/**
 * One attempt of a job. It only notes what Laravel decides until `end()`, because cronce may start the next attempt
 * as soon as it hears, and a job goes on running after `release()`, `delete()` or `fail()`.
 */
final class CronceJob extends Job implements JobContract
{
    // Even if JSON escapes every byte, this fits in a reply.
    private const MAX_ERROR_BYTES = 64 << 10;

    private ?Throwable $error = null;
    private int $releaseDelay = 0;

    /** @param array<string, mixed> $line The job as cronce sent it */
    public function __construct(
        Container $container,
        ?string $connectionName,
        private Channel $channel,
        private array $line,
    ) {
        $this->container = $container;
        $this->connectionName = $connectionName;
        $this->queue = $line['type'];
    }

    public function getJobId(): string
    {
        return (string) $this->line['id'];
    }

    public function getRawBody(): string
    {
        return Channel::encode($this->line['payload']);
    }

    /** @return array<string, mixed> */
    public function payload(): array
    {
        return $this->line['payload'];
    }

    public function attempts(): int
    {
        return $this->line['tries'];
    }

    /** A number that rises with each attempt of this job, and with each holder of its lock key. */
    public function fence(): int
    {
        return $this->line['fence'];
    }

    public function release($delay = 0): void
    {
        parent::release($delay);
        $this->releaseDelay = max(0, $this->secondsUntil($delay));
    }

    public function fail($e = null): void
    {
        $this->error ??= $e instanceof Throwable ? $e : null;
        parent::fail($e);
    }

    /** @internal The starts that came before an operator last retried the job in cronce. */
    public function forgivenAttempts(): int
    {
        return $this->line['attempt'] - $this->line['tries'];
    }

    /** @internal */
    public function setRetryUntil(int $time): void
    {
        $this->line['payload']['retryUntil'] = $time;
    }

    /** @internal */
    public function noteException(Throwable $error): void
    {
        $this->error ??= $error;
    }

    /** @internal Gives the job back untouched. */
    public function decline(): void
    {
        $this->channel->reply(['done' => true, 'decline' => true]);
    }

    /** @internal Tells cronce how the attempt ended. */
    public function end(): void
    {
        $this->channel->reply(['done' => true] + $this->outcome());
    }

    /**
     * @internal Tells cronce why the process is about to die. Without `done`, the attempt lasts until cronce has
     * stopped whatever the job started, so that none of it can overlap the retry.
     */
    public function reportTimeout(int $seconds, int $backoff): void
    {
        $this->channel->reply([
            'error' => Text::cut("{$this->resolveName()} timed out after $seconds s", self::MAX_ERROR_BYTES),
            'retry' => $this->hasFailed() || $this->isDeleted() ? false : max(0, $backoff),
        ]);
    }

    /** @return array<string, mixed> */
    private function outcome(): array
    {
        if ($this->isReleased() && !$this->hasFailed()) {
            // An error on cronce's last attempt would end a job that Laravel means to try again.
            return $this->error === null || $this->line['attempts_left'] === 0
                ? ['snooze' => $this->releaseDelay]
                : ['error' => $this->describeError(), 'retry' => $this->releaseDelay];
        }

        return $this->hasFailed() || $this->error !== null ? ['error' => $this->describeError(), 'retry' => false] : [];
    }

    private function describeError(): string
    {
        return $this->error === null
            ? 'The job called fail()'
            : Text::cut(get_debug_type($this->error) . ': ' . $this->error->getMessage(), self::MAX_ERROR_BYTES);
    }
}
