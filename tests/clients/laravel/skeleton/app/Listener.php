<?php

declare(strict_types=1);

namespace App;

use Illuminate\Contracts\Queue\ShouldQueue;

class Listener implements ShouldQueue
{
    public function handle(int $account): void
    {
        Journal::note("listener $account", 'started');
    }

    public function cronceLockKey(int $account): string
    {
        return "account:$account";
    }
}
