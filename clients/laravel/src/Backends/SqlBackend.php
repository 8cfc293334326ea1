<?php

declare(strict_types=1);

namespace Cronce\Laravel\Backends;

use Closure;
use Cronce\Laravel\CronceException;
use Cronce\Laravel\NewJob;
use Illuminate\Database\ConnectionResolverInterface;
use Illuminate\Database\Query\Builder;
use Illuminate\Database\Query\Expression;
use Illuminate\Database\QueryException;

use function count;
use function in_array;

/**
 * Uses cronce's table on one of the application's connections, so that a job is part of its transaction.
 *
 * @internal
 */
final class SqlBackend implements Backend
{
    // The table's index begins with `stage` and `type`. Only a list of stages lets it narrow by both.
    private const PENDING = [-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4];
    private const NOT_ADMITTED = 0;
    private const RUNNING = 5;

    // These keep a statement within the 999 parameters of an older SQLite, and the 4 MiB packet of MySQL 5.7.
    private const JOBS_PER_INSERT = 240;
    private const BYTES_PER_INSERT = 1 << 20;

    public function __construct(
        private ConnectionResolverInterface $databases,
        private ?string $connection,
        private string $table,
    ) {
        if (preg_match('/^(\w+\.)?\w+$/D', $table) !== 1) {
            throw new CronceException("`$table` cannot be the name of cronce's table.");
        }
    }

    public function enqueue(array $jobs): array
    {
        if (count($jobs) === 1) {
            return [(int) $this->query(fn (Builder $table) => $table->insertGetId(self::row($jobs[0])))];
        }
        $this->databases->connection($this->connection)->transaction(function () use ($jobs): void {
            foreach (NewJob::chunks($jobs, self::JOBS_PER_INSERT, self::BYTES_PER_INSERT) as $chunk) {
                $this->query(fn (Builder $table) => $table->insert(array_map([self::class, 'row'], $chunk)));
            }
        });

        return [];
    }

    public function counts(string $type): array
    {
        $running = self::RUNNING;
        $row = $this->query(fn (Builder $table) => $table
            ->whereIntegerInRaw('stage', [...self::PENDING, $running])
            ->where('type', $type)
            ->selectRaw('count(*) as open_jobs')
            ->selectRaw("count(case when stage = $running then 1 end) as running_jobs")
            ->selectRaw("count(case when stage < $running and run_at > ? then 1 end) as delayed_jobs", [time()])
            ->first());

        return [
            'due' => (int) $row->open_jobs - (int) $row->running_jobs - (int) $row->delayed_jobs,
            'delayed' => (int) $row->delayed_jobs,
            'running' => (int) $row->running_jobs,
        ];
    }

    public function oldestDueAt(string $type): ?int
    {
        $now = time();
        $oldest = $this->query(fn (Builder $table) => $table
            ->whereIntegerInRaw('stage', self::PENDING)
            ->where('type', $type)
            ->where('run_at', '<=', $now)
            ->min('run_at'));
        $times = $oldest === null ? [] : [(int) $oldest];

        // A row has no time until a node admits it, and the wait matters most when no node runs.
        $payload = $this->query(fn (Builder $table) => $table
            ->whereIntegerInRaw('stage', [self::NOT_ADMITTED])
            ->where('type', $type)
            ->whereNull('run_at')
            ->orderBy('place')
            ->orderBy('id')
            ->value('payload'));
        if ($payload !== null) {
            $times[] = (int) (json_decode($payload, true)['createdAt'] ?? $now);
        }

        return $times === [] ? null : min($times);
    }

    /** @return array<string, string|int|null> */
    private static function row(NewJob $job): array
    {
        $runAt = $job->runAt();

        return [
            'type' => $job->type,
            'payload' => $job->payload,
            'label' => $job->label,
            // The column holds whole seconds, and a job must not start early.
            'run_at' => $runAt === null ? null : (int) ceil($runAt),
        ];
    }

    /** @param Closure(Builder): mixed $run */
    private function query(Closure $run): mixed
    {
        // An expression does not get the connection's own table prefix, which cronce knows nothing of.
        $table = $this->databases->connection($this->connection)->table(new Expression($this->table));
        try {
            return $run($table->useWritePdo());
        } catch (QueryException $error) {
            throw self::lacksTableOrColumn($error) ? $this->notMigrated($error) : $error;
        }
    }

    private static function lacksTableOrColumn(QueryException $error): bool
    {
        // SQLite has no state of its own for either.
        return in_array($error->errorInfo[0] ?? null, ['42P01', '42703', '42S02', '42S22'], true)
            || preg_match('/^no such table|^table \S+ has no column/', $error->errorInfo[2] ?? '') === 1;
    }

    private function notMigrated(QueryException $cause): CronceException
    {
        $connection = $this->connection ?? $this->databases->getDefaultConnection();

        return new CronceException(
            "The database connection `$connection` has no up-to-date table `$this->table`. In cronce's config, "
            . 'set `database.url` to that database and `database.table_prefix` to match, then run `cronce migrate`. '
            . 'Or set CRONCE_API_URL to enqueue over HTTP.',
            0,
            $cause,
        );
    }
}
