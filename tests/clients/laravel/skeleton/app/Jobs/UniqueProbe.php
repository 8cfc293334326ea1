<?php

declare(strict_types=1);

namespace App\Jobs;

use Illuminate\Contracts\Queue\ShouldBeUnique;

class UniqueProbe extends Probe implements ShouldBeUnique
{
}
