<?php

declare(strict_types=1);

namespace Cronce\Laravel;

use function strlen;

/** Lets the running job report to cronce. Outside a cronce worker, as in a test, these methods do nothing. */
final class Cronce
{
    private const MAX_MESSAGE_BYTES = 1024;
    private const MAX_RESULT_BYTES = 64 << 10;

    private static ?Channel $channel = null;

    /** @param float $fraction From 0 to 1 */
    public static function progress(float $fraction, ?string $message = null): void
    {
        self::$channel?->reply(['progress' => $fraction > 0 ? min($fraction, 1) : 0]);
        if ($message !== null) {
            self::message($message);
        }
    }

    public static function message(string $message): void
    {
        self::$channel?->reply(['message' => Text::line($message, self::MAX_MESSAGE_BYTES)]);
    }

    /** Sets the value that cronce saves if the job succeeds. */
    public static function result(mixed $value): void
    {
        // cronce would stop the process for such a reply, and Laravel would never learn why.
        if (self::$channel !== null && strlen(Channel::encode($value)) > self::MAX_RESULT_BYTES) {
            throw new CronceException("A job's result may have 64 KiB of JSON at most.");
        }
        self::$channel?->reply(['result' => $value]);
    }

    /** @internal */
    public static function reportTo(?Channel $channel): void
    {
        self::$channel = $channel;
    }
}
