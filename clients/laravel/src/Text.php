<?php

declare(strict_types=1);

namespace Cronce\Laravel;

/** @internal */
final class Text
{
    /** Returns valid UTF-8 of at most `$bytes` bytes, since cronce refuses text that is invalid or too long. */
    public static function cut(string $text, int $bytes): string
    {
        return mb_strcut(mb_scrub($text, 'UTF-8'), 0, $bytes, 'UTF-8');
    }

    /** The same, for a label or a message, which is one line. */
    public static function line(string $text, int $bytes): string
    {
        return self::cut((string) preg_replace('/[\x00-\x1f\x7f]+/', ' ', $text), $bytes);
    }
}
