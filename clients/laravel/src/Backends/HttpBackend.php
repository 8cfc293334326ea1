<?php

declare(strict_types=1);

namespace Cronce\Laravel\Backends;

use Cronce\Laravel\CronceException;
use Cronce\Laravel\NewJob;
use CurlHandle;
use DateTimeImmutable;

use function extension_loaded;
use function in_array;
use function is_array;
use function is_string;

/**
 * Uses the HTTP API of a node.
 *
 * @internal
 */
final class HttpBackend implements Backend
{
    // A node takes this much in one request even on SQLite, while jobs run.
    private const JOBS_PER_REQUEST = 1000;
    private const BYTES_PER_REQUEST = 4 << 20;

    private const RETRY_WAITS_MS = [100, 400, 1500];
    /** No answer came, or the node or a proxy in front of it could not serve the request just then. */
    private const PASSING_STATUSES = [0, 408, 502, 503, 504];

    /** One handle serves every request, so that its connection is reused. */
    private CurlHandle $curl;

    public function __construct(private string $url, ?string $token)
    {
        if (preg_match('~^https?://~i', $url) !== 1) {
            throw new CronceException('The `url` of a cronce connection must begin with http:// or https://.');
        }
        if (!extension_loaded('curl')) {
            throw new CronceException("Enqueueing over HTTP needs PHP's curl extension.");
        }
        $this->curl = curl_init();
        curl_setopt_array($this->curl, [
            CURLOPT_RETURNTRANSFER => true,
            CURLOPT_CONNECTTIMEOUT => 3,
            CURLOPT_TIMEOUT => 15,
            CURLOPT_HTTPHEADER => [
                'Content-Type: application/json',
                // Otherwise curl asks for permission before it sends a large body.
                'Expect:',
                ...($token === null ? [] : ["Authorization: Bearer $token"]),
            ],
        ]);
    }

    public function enqueue(array $jobs): array
    {
        $ids = [];
        foreach (NewJob::chunks($jobs, self::JOBS_PER_REQUEST, self::BYTES_PER_REQUEST) as $chunk) {
            $body = '[' . implode(',', array_map([self::class, 'encode'], $chunk)) . ']';
            array_push($ids, ...array_column($this->request('/v1/jobs', $body), 'id'));
        }

        return $ids;
    }

    public function counts(string $type): array
    {
        $answer = $this->request("/v1/types/$type");

        return ['due' => $answer['due'], 'delayed' => $answer['delayed'], 'running' => $answer['running']];
    }

    public function oldestDueAt(string $type): ?int
    {
        $time = $this->request("/v1/types/$type")['oldest_due_at'];

        return $time === null ? null : (new DateTimeImmutable($time))->getTimestamp();
    }

    private static function encode(NewJob $job): string
    {
        $fields = json_encode(array_filter([
            'type' => $job->type,
            'label' => $job->label,
            'run_at' => $job->runAt(),
            // The payload's uuid would not do, since `queue:retry` pushes it again.
            'idempotency_key' => bin2hex(random_bytes(16)),
        ], static fn (mixed $value): bool => $value !== null), JSON_THROW_ON_ERROR);

        // The payload is JSON already, and encoding it again could take it past the size that was checked.
        return '{"payload":' . $job->payload . ',' . substr($fields, 1);
    }

    /**
     * Posts the body, or else gets the path. Either is safe to repeat, since each job has an idempotency key.
     *
     * @return array<mixed>
     */
    private function request(string $path, ?string $body = null): array
    {
        curl_setopt($this->curl, CURLOPT_URL, rtrim($this->url, '/') . $path);
        curl_setopt_array($this->curl, $body === null ? [CURLOPT_HTTPGET => true] : [CURLOPT_POSTFIELDS => $body]);

        $waits = self::RETRY_WAITS_MS;
        while (true) {
            $text = curl_exec($this->curl);
            $status = $text === false ? 0 : (int) curl_getinfo($this->curl, CURLINFO_RESPONSE_CODE);
            if ($waits === [] || !in_array($status, self::PASSING_STATUSES, true)) {
                break;
            }
            usleep(array_shift($waits) * 1000);
        }

        if (!is_string($text)) {
            throw new CronceException('cronce did not answer: ' . curl_error($this->curl));
        }
        $answer = json_decode($text, true);
        if ($status >= 300 || !is_array($answer)) {
            $detail = $answer['detail'] ?? "the answer is not that of cronce's API";
            throw new CronceException("cronce answered $path with status $status: $detail");
        }

        return $answer;
    }
}
