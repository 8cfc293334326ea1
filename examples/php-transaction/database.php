<?php

declare(strict_types=1);

/** Connects to the database that config.toml names. */
function connect(): PDO
{
    $url = parse_url((string) getenv('DATABASE_URL'));
    if (!isset($url['host'], $url['path'], $url['user'])) {
        throw new RuntimeException('set DATABASE_URL to mysql://USER:PASSWORD@HOST:PORT/DATABASE');
    }
    $database = ltrim($url['path'], '/');

    return new PDO(
        sprintf('mysql:host=%s;port=%d;dbname=%s;charset=utf8mb4', $url['host'], $url['port'] ?? 3306, $database),
        rawurldecode($url['user']),
        rawurldecode($url['pass'] ?? ''),
        [PDO::ATTR_ERRMODE => PDO::ERRMODE_EXCEPTION],
    );
}

/**
 * Runs a statement, and returns how many rows it changed.
 *
 * @param list<int|string> $values
 */
function execute(PDO $db, string $sql, array $values): int
{
    $statement = $db->prepare($sql) ?: throw new RuntimeException("cannot prepare: $sql");
    $statement->execute($values);

    return $statement->rowCount();
}
