<?php

declare(strict_types=1);

namespace Cronce\Laravel;

use function strlen;

/**
 * The two pipes between a worker process and its node.
 *
 * @internal
 */
final class Channel
{
    /**
     * @param resource $jobs
     * @param resource $replies
     */
    private function __construct(private $jobs, private $replies)
    {
    }

    /** Whether cronce started this process as a worker. */
    public static function isOffered(): bool
    {
        return getenv('CRONCE_JOBS') && getenv('CRONCE_REPLY');
    }

    public static function notOffered(): CronceException
    {
        return new CronceException(
            'Only cronce can run this worker. Put `php artisan queue:work cronce` in a [workers] table '
            . 'of its config.toml, and start `cronce run`.'
        );
    }

    public static function open(): self
    {
        if (!self::isOffered()) {
            throw self::notOffered();
        }

        // With `e`, the programs that a job starts do not inherit the pipes.
        return new self(fopen((string) getenv('CRONCE_JOBS'), 're'), fopen((string) getenv('CRONCE_REPLY'), 'ae'));
    }

    /** Says that the process is ready, and waits for a job's line. Returns null at the end of input. */
    public function nextJob(): ?string
    {
        $this->send('{"ready":true}');
        $line = fgets($this->jobs);

        return $line === false ? null : $line;
    }

    /** Looks for the end of input without waiting. No job can be in the pipe, since the process is not ready. */
    public function hasEnded(): bool
    {
        stream_set_blocking($this->jobs, false);
        fgets($this->jobs);
        stream_set_blocking($this->jobs, true);

        return feof($this->jobs);
    }

    /** @param array<string, mixed> $fields */
    public function reply(array $fields): void
    {
        $this->send(self::encode($fields));
    }

    public static function encode(mixed $value): string
    {
        return json_encode(
            $value,
            JSON_THROW_ON_ERROR | JSON_UNESCAPED_UNICODE | JSON_UNESCAPED_SLASHES | JSON_PRESERVE_ZERO_FRACTION,
        );
    }

    private function send(string $line): void
    {
        if (fwrite($this->replies, "$line\n") !== strlen($line) + 1) {
            throw new CronceException('cronce has stopped reading the replies of this worker.');
        }
    }
}
