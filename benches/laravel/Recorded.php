<?php

declare(strict_types=1);

namespace App\Jobs;

use Illuminate\Bus\Queueable;
use Illuminate\Contracts\Queue\ShouldQueue;
use Illuminate\Queue\InteractsWithQueue;

/** The job of every side. It only adds a line to the file that benches/laravel/ledger.js reads. */
class Recorded implements ShouldQueue
{
    use InteractsWithQueue;
    use Queueable;

    public function __construct(private int $number)
    {
    }

    public function handle(): void
    {
        $line = \sprintf("%10d %10d %20d\n", $this->number, getmypid(), hrtime(true));
        file_put_contents((string) getenv('BENCH_LEDGER'), $line, FILE_APPEND);
    }
}
