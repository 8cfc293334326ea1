<?php

declare(strict_types=1);

// A failed write is only a warning in PHP, and the job would succeed.
set_error_handler(function (int $level, string $message, string $file, int $line): bool {
    throw new ErrorException($message, 0, $level, $file, $line);
});

$jobs = fopen((string) getenv('CRONCE_JOBS'), 'r');
$replies = fopen((string) getenv('CRONCE_REPLY'), 'a');

$reply = function (array $fields) use ($replies): void {
    fwrite($replies, json_encode($fields, JSON_THROW_ON_ERROR | JSON_INVALID_UTF8_SUBSTITUTE) . "\n");
};

/** @param list<string> $names */
$writeLetters = function (int $jobId, string $template, array $names) use ($reply): array {
    if (!str_contains($template, '{name}')) {
        throw new InvalidArgumentException('the template has no {name}');
    }
    $folder = "letters/$jobId";
    if (!is_dir($folder)) {
        mkdir($folder, recursive: true);
    }
    $total = count($names);
    foreach ($names as $index => $name) {
        $number = $index + 1;
        file_put_contents("$folder/$number.txt", str_replace('{name}', $name, $template));
        echo "wrote to $name\n";
        $reply(['progress' => $number / $total, 'message' => "letter $number of $total"]);
    }
    return ['folder' => $folder, 'letters' => $total];
};

$reply(['ready' => true]);
// The input ends when cronce wants this process to exit.
while (($line = fgets($jobs)) !== false) {
    /** @var array{id: int, payload: array{template: string, names: list<string>}} $job */
    $job = json_decode($line, true, flags: JSON_THROW_ON_ERROR);
    try {
        $reply(['result' => $writeLetters($job['id'], $job['payload']['template'], $job['payload']['names'])]);
    } catch (Throwable $error) {
        echo "$error\n";
        $reply(['error' => $error::class . ': ' . $error->getMessage()]);
    }
    // PHP's command line does not buffer `echo`, so the job's output needs no flush.
    $reply(['done' => true, 'ready' => true]);
}
