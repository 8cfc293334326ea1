<?php

declare(strict_types=1);

namespace Cronce\Laravel;

use BackedEnum;
use Cronce\Laravel\Backends\Backend;
use Illuminate\Contracts\Queue\Queue as QueueContract;
use Illuminate\Queue\Queue;
use UnitEnum;

use function array_key_exists;
use function is_object;
use function is_string;

/** Each of Laravel's queues is the cronce job type of the same name. */
final class CronceQueue extends Queue implements QueueContract
{
    private ?Channel $channel = null;

    public function __construct(private Backend $backend, private string $defaultQueue, bool $afterCommit)
    {
        $this->dispatchAfterCommit = $afterCommit;
    }

    public function size($queue = null): int
    {
        return (int) array_sum($this->backend->counts($this->getQueue($queue)));
    }

    public function pendingSize($queue = null): int
    {
        return $this->backend->counts($this->getQueue($queue))['due'];
    }

    public function delayedSize($queue = null): int
    {
        return $this->backend->counts($this->getQueue($queue))['delayed'];
    }

    public function reservedSize($queue = null): int
    {
        return $this->backend->counts($this->getQueue($queue))['running'];
    }

    /** As in Laravel's database driver, this is when the job became due. */
    public function creationTimeOfOldestPendingJob($queue = null): ?int
    {
        return $this->backend->oldestDueAt($this->getQueue($queue));
    }

    public function push($job, $data = '', $queue = null): mixed
    {
        return $this->enqueue($job, $data, $queue, null);
    }

    public function later($delay, $job, $data = '', $queue = null): mixed
    {
        return $this->enqueue($job, $data, $queue, $delay);
    }

    // phpcs:ignore Generic.CodeAnalysis.UnusedFunctionParameter -- The contract has options, and this driver has none.
    public function pushRaw($payload, $queue = null, array $options = []): int
    {
        return $this->backend->enqueue([new NewJob($this->getQueue($queue), $payload)])[0];
    }

    public function bulk($jobs, $data = '', $queue = null): void
    {
        // Those that wait for a commit are enqueued together, and so are the others.
        $groups = [];
        foreach ((array) $jobs as $job) {
            $delay = $this->delayOf($job);
            $new = $this->newJob($job, $data, $queue, $delay);
            $groups[(int) $this->shouldDispatchAfterCommit($job)][] = ['job' => $job, 'delay' => $delay, 'new' => $new];
        }
        foreach ($groups as $group) {
            $this->enqueueTogether($group, $queue);
        }
    }

    /**
     * Waits for the job that cronce chooses, whatever its queue. Returns null once the process should exit.
     */
    // phpcs:ignore Generic.CodeAnalysis.UnusedFunctionParameter -- Laravel passes it by name.
    public function pop($queue = null): ?CronceJob
    {
        $channel = $this->channel ?? throw Channel::notOffered();
        while (($line = $channel->nextJob()) !== null) {
            $job = json_decode($line, true);
            if (is_string($job['payload']['job'] ?? null) && array_key_exists('data', $job['payload'])) {
                return new CronceJob($this->container, $this->connectionName, $channel, $job);
            }
            $channel->reply([
                'done' => true,
                'error' => 'The payload is not a Laravel job, which has `job` and `data`. Dispatch it from Laravel.',
                'retry' => false,
            ]);
        }

        return null;
    }

    /** @internal Only CronceWorker may pop, since no other would tell cronce how a job ended. */
    public function receiveFrom(Channel $channel): void
    {
        $this->channel = $channel;
    }

    /** Returns the name of the queue's job type. */
    public function getQueue(mixed $queue): string
    {
        if ($queue instanceof UnitEnum) {
            $queue = $queue instanceof BackedEnum ? $queue->value : $queue->name;
        }
        $name = (string) ($queue ?: $this->defaultQueue);
        // Laravel 13 can forward one queue to another.
        if (method_exists($this, 'resolveQueue')) {
            $name = $this->resolveQueue($name);
        }
        if (preg_match('/^[A-Za-z0-9_.:-]{1,64}$/D', $name) !== 1) {
            throw new CronceException(
                "The queue `$name` cannot be a cronce job type, whose name is 1 to 64 of A-Z a-z 0-9 _ . : -"
            );
        }

        return $name;
    }

    /** @return array<string, mixed> */
    protected function createPayloadArray($job, $queue, $data = ''): array
    {
        // Older versions of Laravel leave the time out, and SqlBackend reads it.
        $payload = parent::createPayloadArray($job, $queue, $data) + ['createdAt' => $this->currentTime()];

        $ours = is_object($job) ? Keys::of($job) : [];
        if (isset($payload['retryUntil'])) {
            // OperatorRetry gives the job this long again.
            $ours['retry_for'] = (int) $payload['retryUntil'] - $this->currentTime();
        }

        return $ours === [] ? $payload : $payload + ['cronce' => $ours];
    }

    private function enqueue(mixed $job, mixed $data, mixed $queue, mixed $delay): mixed
    {
        $new = $this->newJob($job, $data, $queue, $delay);

        return $this->enqueueUsing($job, $new->payload, $queue, $delay, fn () => $this->backend->enqueue([$new])[0]);
    }

    private function newJob(mixed $job, mixed $data, mixed $queue, mixed $delay): NewJob
    {
        $type = $this->getQueue($queue);
        // Only later versions of Laravel take the delay, and the others ignore it.
        $arguments = [$job, $type, $data, $delay];

        return new NewJob($type, $this->createPayload(...$arguments), $delay);
    }

    private function delayOf(mixed $job): mixed
    {
        // Laravel 13 also takes a delay from an attribute.
        if (is_object($job) && method_exists($this, 'getAttributeValue')) {
            return $this->getAttributeValue($job, 'Illuminate\Queue\Attributes\Delay', 'delay');
        }

        return $job->delay ?? null;
    }

    /**
     * Each job goes through Laravel, which raises its events and may wait for a commit. The first to come out
     * takes all the others with it.
     *
     * @param non-empty-list<array{job: mixed, delay: mixed, new: NewJob}> $group
     */
    private function enqueueTogether(array $group, mixed $queue): void
    {
        $ids = null;
        foreach ($group as $index => ['job' => $job, 'delay' => $delay, 'new' => $new]) {
            $this->enqueueUsing($job, $new->payload, $queue, $delay, function () use ($group, $index, &$ids): ?int {
                $ids ??= $this->backend->enqueue(array_column($group, 'new'));

                return $ids[$index] ?? null;
            });
        }
    }
}
