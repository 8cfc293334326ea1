<?php

declare(strict_types=1);

namespace Cronce\Laravel\Backends;

use Cronce\Laravel\NewJob;

/**
 * A way to reach cronce's queue.
 *
 * @internal
 */
interface Backend
{
    /**
     * @param non-empty-list<NewJob> $jobs
     * @return list<int> Their ids, or nothing if there are several and the backend does not learn them
     */
    public function enqueue(array $jobs): array;

    /** @return array{due: int, delayed: int, running: int} */
    public function counts(string $type): array;

    /** When the job that has waited longest became due, in Unix seconds. */
    public function oldestDueAt(string $type): ?int;
}
