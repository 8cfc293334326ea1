<?php

declare(strict_types=1);

/** Starts whatever is due in the background. A failure is logged, and never breaks the page. */
function cronce_tick(): void
{
    if (!function_exists('exec')) {
        error_log('cronce tick needs exec(), which disable_functions turns off');
        return;
    }
    // PHP-FPM clears the environment, PATH included, so give the full path there.
    $cronce = getenv('CRONCE_BIN') ?: 'cronce';
    $config = __DIR__ . '/config.toml';

    // --detach returns at once, so the visitor does not wait for the jobs.
    $command = sprintf('%s tick --detach --config %s 2>&1', escapeshellarg($cronce), escapeshellarg($config));
    [$output, $status] = [[], 0];
    exec($command, $output, $status);
    if ($status !== 0) {
        error_log("cronce tick exited $status: " . implode("\n", $output));
    }
}
