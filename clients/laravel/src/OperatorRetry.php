<?php

declare(strict_types=1);

namespace Cronce\Laravel;

use Illuminate\Contracts\Cache\Repository;
use Illuminate\Queue\Failed\DatabaseFailedJobProvider;
use Illuminate\Support\Carbon;

/**
 * Does for a job that was retried in cronce what `queue:retry` would have done, so that it starts afresh.
 *
 * @internal
 */
final class OperatorRetry
{
    private const DAY = 86400;

    public static function prepare(CronceJob $job, Repository $cache): void
    {
        if ($job->retryUntil() !== null) {
            self::renewDeadline($job, $cache);
        }
        if ($job->attempts() === 1 && $job->uuid() !== null) {
            $cache->forget("job-exceptions:{$job->uuid()}");
            self::forgetFailure($job);
        }
    }

    /** The stored payload cannot change, so later tries find the new deadline in the cache. */
    private static function renewDeadline(CronceJob $job, Repository $cache): void
    {
        $key = "cronce:retry-until:{$job->getJobId()}:{$job->uuid()}";
        if ($job->attempts() === 1) {
            $seconds = max(1, (int) ($job->payload()['cronce']['retry_for'] ?? 0));
            $job->setRetryUntil(Carbon::now()->getTimestamp() + $seconds);
            $cache->put($key, $job->retryUntil(), $seconds + self::DAY);
        } else {
            $job->setRetryUntil((int) $cache->get($key, $job->retryUntil()));
        }
    }

    /** The old row would let `queue:retry` run the job once more, and its unique uuid would refuse a new failure. */
    private static function forgetFailure(CronceJob $job): void
    {
        $failures = $job->getContainer()->make('queue.failer');
        // This provider goes by numbers, and MySQL would read the uuid's first digits as another row's.
        if (!$failures instanceof DatabaseFailedJobProvider) {
            $failures->forget($job->uuid());
        }
    }
}
