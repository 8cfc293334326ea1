<?php

declare(strict_types=1);

require __DIR__ . '/../tick.php';

cronce_tick();

echo "Hello\n";
