<?php

declare(strict_types=1);

namespace App;

/** The file in which jobs tell a test what happened. It is in the test's folder, which is HOME. */
class Journal
{
    public static function note(string $name, string $event, array $details = []): void
    {
        $entry = ['name' => $name, 'event' => $event, 'pid' => getmypid(), 'time' => microtime(true)] + $details;
        $line = json_encode($entry, JSON_INVALID_UTF8_SUBSTITUTE) . "\n";
        file_put_contents(self::path('journal'), $line, FILE_APPEND | LOCK_EX);
    }

    public static function path(string $file): string
    {
        return getenv('HOME') . "/$file";
    }
}
