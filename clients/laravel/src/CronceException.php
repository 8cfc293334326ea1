<?php

declare(strict_types=1);

namespace Cronce\Laravel;

use RuntimeException;

final class CronceException extends RuntimeException
{
}
