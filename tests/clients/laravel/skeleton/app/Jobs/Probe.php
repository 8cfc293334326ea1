<?php

declare(strict_types=1);

namespace App\Jobs;

use App\Journal;
use Cronce\Laravel\Cronce;
use Illuminate\Bus\Batchable;
use Illuminate\Bus\Queueable;
use Illuminate\Contracts\Queue\ShouldQueue;
use Illuminate\Foundation\Bus\Dispatchable;
use Illuminate\Queue\InteractsWithQueue;
use RuntimeException;
use Throwable;

/** A job that takes one of its steps at each try, and repeats the last. A step is the name of a method. */
class Probe implements ShouldQueue
{
    use Batchable;
    use Dispatchable;
    use InteractsWithQueue;
    use Queueable;

    public function __construct(
        // Serialized, a protected property has NUL bytes, which every database must carry.
        protected string $name,
        public array $steps = ['succeed'],
        public ?int $tries = null,
        public int|array|null $backoff = null,
        public ?int $timeout = null,
        public ?int $maxExceptions = null,
        public ?int $retryUntil = null,
        public ?string $lockKey = null,
        public ?string $uniqueKey = null,
    ) {
    }

    public function handle(): void
    {
        Journal::note($this->name, 'started', [
            'try' => $this->attempts(),
            'queue' => $this->job->getQueue(),
            'release' => basename(base_path()),
        ]);
        $this->{$this->steps[$this->attempts() - 1] ?? end($this->steps)}();
        Journal::note($this->name, 'ended');
    }

    public function failed(?Throwable $error): void
    {
        Journal::note($this->name, 'failed', ['error' => $error?->getMessage()]);
    }

    public function cronceLockKey(): ?string
    {
        return $this->lockKey;
    }

    public function cronceUniqueKey(): ?string
    {
        return $this->uniqueKey;
    }

    private function succeed(): void
    {
        echo "$this->name says hello\n";
    }

    private function throw(): void
    {
        throw new RuntimeException("$this->name broke");
    }

    private function throwUntilGo(): void
    {
        file_exists(Journal::path('go')) || $this->throw();
    }

    private function throwGarbage(): void
    {
        throw new RuntimeException("bad \xff bytes\n" . str_repeat("\x01é", 1 << 20));
    }

    private function giveUp(): void
    {
        $this->fail(new RuntimeException("$this->name gave up"));
    }

    private function crash(): void
    {
        exit(3);
    }

    private function releaseForASecond(): void
    {
        $this->release(1);
    }

    private function waitForGo(): void
    {
        while (!file_exists(Journal::path('go')) && file_exists(Journal::path('config.toml'))) {
            usleep(20_000);
        }
    }

    private function report(): void
    {
        Cronce::progress(0.5, "half\nway");
        $this->waitForGo();
        Cronce::result(['rows' => 120]);
    }

    private function reportTooMuch(): void
    {
        Cronce::result(str_repeat('x', 64 << 10));
    }

    /** The kernel frees this lock only when the worker and its child have both gone. */
    private function holdFileLock(): void
    {
        flock($lock = fopen(Journal::path('lock'), 'c'), LOCK_EX);
        $child = proc_open(['sleep', '60'], [$lock], $pipes);
        Journal::note($this->name, 'locked', ['fence' => $this->job->fence()]);
        $this->waitForGo();
        proc_terminate($child);
    }

    private function tryFileLock(): void
    {
        $isFree = flock(fopen(Journal::path('lock'), 'c'), LOCK_EX | LOCK_NB);
        Journal::note($this->name, $isFree ? 'alone' : 'overlapped', ['fence' => $this->job->fence()]);
    }
}
