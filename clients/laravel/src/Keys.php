<?php

declare(strict_types=1);

namespace Cronce\Laravel;

use Illuminate\Contracts\Queue\ShouldBeUnique;
use Illuminate\Events\CallQueuedListener;
use Illuminate\Mail\SendQueuedMailable;
use Illuminate\Notifications\SendQueuedNotifications;
use ReflectionClass;

use function strlen;

/**
 * Asks a job for the keys that the type's `lock_key` and `unique_key` templates take from its payload.
 *
 * @internal
 */
final class Keys
{
    private const MAX_BYTES = 1024;

    /** @return array<string, string> */
    public static function of(object $job): array
    {
        [$owner, $arguments] = self::owner($job);
        $class = $owner::class;
        $keys = [];

        $lock = method_exists($owner, 'cronceLockKey') ? $owner->cronceLockKey(...$arguments) : null;
        if ($lock !== null) {
            $keys['lock_key'] = (string) $lock;
        }

        $unique = method_exists($owner, 'cronceUniqueKey') ? $owner->cronceUniqueKey(...$arguments) : null;
        if ($unique !== null && $owner instanceof ShouldBeUnique) {
            throw new CronceException(
                "$class has both ShouldBeUnique and cronceUniqueKey(). Keep one: "
                . "a job that cronce dropped as a duplicate would never release Laravel's lock."
            );
        }
        // If cronce dropped such a job as a duplicate, its batch would never finish, or its chain would be lost.
        $isAwaited = isset($job->batchId) || !empty($job->chained);
        if ($unique !== null && !$isAwaited) {
            // Many classes share a queue, and cronce compares the keys of a whole queue.
            $keys['unique_key'] = "$class:$unique";
        }

        foreach ($keys as $name => $key) {
            if ($key === '' || strlen($key) > self::MAX_BYTES) {
                throw new CronceException("The $name of $class must have 1 to 1,024 bytes.");
            }
        }

        return $keys;
    }

    /**
     * Laravel queues some of the application's objects inside a job of its own.
     *
     * @return array{object, array<mixed>} The object to ask, and the arguments for its methods
     */
    private static function owner(object $job): array
    {
        return match (true) {
            $job instanceof SendQueuedMailable => [$job->mailable, []],
            $job instanceof SendQueuedNotifications => [
                $job->notification,
                [$job->notifiables->first(), $job->channels[0] ?? null],
            ],
            // Laravel reads a listener's other options without constructing it, too.
            $job instanceof CallQueuedListener && class_exists($job->class) => [
                (new ReflectionClass($job->class))->newInstanceWithoutConstructor(),
                array_values($job->data),
            ],
            default => [$job, []],
        };
    }
}
