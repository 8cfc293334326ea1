<?php

declare(strict_types=1);

namespace Cronce\Laravel;

use DateInterval;
use DateTimeInterface;
use Generator;
use Illuminate\Support\Carbon;
use JsonException;

use function count;
use function is_string;
use function sprintf;
use function strlen;

/**
 * A job that is ready to be enqueued. It is checked here because an insert succeeds even if cronce cannot run the row.
 *
 * @internal
 */
final class NewJob
{
    private const MAX_PAYLOAD_BYTES = 1 << 20;
    private const MAX_PAYLOAD_DEPTH = 64;
    private const MAX_LABEL_BYTES = 1024;

    public ?string $label = null;

    public function __construct(
        public string $type,
        public string $payload,
        private DateTimeInterface|DateInterval|int|float|string|null $delay = null,
    ) {
        try {
            // PHP counts the values in the innermost array as a level.
            $fields = json_decode($payload, true, self::MAX_PAYLOAD_DEPTH + 1, JSON_THROW_ON_ERROR);
        } catch (JsonException $error) {
            throw new CronceException("A payload must be JSON of at most 64 levels: {$error->getMessage()}.");
        }
        if (is_string($fields['displayName'] ?? null) && $fields['displayName'] !== '') {
            $this->label = Text::line($fields['displayName'], self::MAX_LABEL_BYTES);
        }
        if (strlen($payload) > self::MAX_PAYLOAD_BYTES) {
            throw new CronceException(sprintf(
                'The payload of %s has %d bytes, and cronce takes 1 MiB at most. Store the data, and pass its id.',
                $this->label ?? 'this job',
                strlen($payload),
            ));
        }
    }

    /** The earliest start in Unix seconds, or null for at once. A delay counts from now, which may be a commit. */
    public function runAt(): ?float
    {
        if ($this->delay === null) {
            return null;
        }
        $now = Carbon::now();
        $nowInSeconds = (float) $now->format('U.u');
        $runAt = match (true) {
            $this->delay instanceof DateTimeInterface => (float) $this->delay->format('U.u'),
            $this->delay instanceof DateInterval => (float) $now->add($this->delay)->format('U.u'),
            default => $nowInSeconds + (float) $this->delay,
        };

        return $runAt > $nowInSeconds ? $runAt : null;
    }

    /**
     * Splits jobs, in order, into lists that each fit in one statement or request.
     *
     * @param list<self> $jobs
     * @return Generator<list<self>>
     */
    public static function chunks(array $jobs, int $maxJobs, int $maxBytes): Generator
    {
        [$chunk, $bytes] = [[], 0];
        foreach ($jobs as $job) {
            if ($chunk !== [] && (count($chunk) === $maxJobs || $bytes + strlen($job->payload) > $maxBytes)) {
                yield $chunk;
                [$chunk, $bytes] = [[], 0];
            }
            $chunk[] = $job;
            $bytes += strlen($job->payload);
        }
        if ($chunk !== []) {
            yield $chunk;
        }
    }
}
