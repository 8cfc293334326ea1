<?php

declare(strict_types=1);

namespace App;

use Illuminate\Support\Facades\Artisan;
use Illuminate\Support\ServiceProvider;

class AppServiceProvider extends ServiceProvider
{
    public function boot(): void
    {
        // It runs the PHP on stdin, which has no opening tag, and prints what that returns as JSON.
        Artisan::command('script', function () {
            // Laravel needs a file from which to read a closure that it queues.
            $file = tempnam(storage_path(), 'script');
            file_put_contents($file, '<?php ' . stream_get_contents(STDIN));
            try {
                echo json_encode((static fn () => require $file)(), JSON_THROW_ON_ERROR), "\n";
            } finally {
                unlink($file);
            }
        });
    }
}
