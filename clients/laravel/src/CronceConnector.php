<?php

declare(strict_types=1);

namespace Cronce\Laravel;

use Cronce\Laravel\Backends\HttpBackend;
use Cronce\Laravel\Backends\SqlBackend;
use Illuminate\Database\ConnectionResolverInterface;
use Illuminate\Queue\Connectors\ConnectorInterface;

/** Makes a queue from an entry of `queue.connections`. */
final class CronceConnector implements ConnectorInterface
{
    public function __construct(private ConnectionResolverInterface $databases)
    {
    }

    /** @param array<string, mixed> $config */
    public function connect(array $config): CronceQueue
    {
        // A variable that is blank in .env comes as an empty string.
        $config = array_filter($config, static fn (mixed $value): bool => $value !== null && $value !== '');

        if (isset($config['url'])) {
            self::refuseOtherKeys($config, ['url', 'token'], 'over HTTP');
            $backend = new HttpBackend($config['url'], $config['token'] ?? null);
        } else {
            self::refuseOtherKeys($config, ['connection', 'table'], 'by SQL, having no `url`');
            $table = $config['table'] ?? 'cronce_jobs';
            $backend = new SqlBackend($this->databases, $config['connection'] ?? null, $table);
        }

        return new CronceQueue($backend, $config['queue'] ?? 'default', (bool) ($config['after_commit'] ?? false));
    }

    /**
     * A key such as `retry_after`, copied from another driver's entry, would seem to be in force.
     *
     * @param array<string, mixed> $config
     * @param list<string> $backendKeys
     */
    private static function refuseOtherKeys(array $config, array $backendKeys, string $how): void
    {
        $others = array_diff(array_keys($config), ['driver', 'queue', 'after_commit'], $backendKeys);
        if ($others !== []) {
            $key = reset($others);
            throw new CronceException("Remove `$key`: it has no effect on a cronce connection that enqueues $how.");
        }
    }
}
