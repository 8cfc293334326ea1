use super::*;
use crate::domain::settings::{RedisSettings, RedisUrl};

/// What the driver gets, how that is shown, and the warnings.
fn read(text: &str) -> Result<(String, String, Vec<String>), String> {
    let mut warnings = Vec::new();
    let (given, shown) = if text.starts_with("redis") || text.starts_with("unix") {
        let url = redis(text, &mut warnings)?;
        let given = match &url {
            RedisUrl::Direct(url) => url.expose().to_owned(),
            RedisUrl::Sentinel(urls) => {
                let all = urls.sentinels.iter().chain([&urls.primary]);
                all.map(|url| url.expose()).collect::<Vec<_>>().join(" ")
            }
        };
        (given, RedisSettings { url, prefix: String::new() }.to_string())
    } else {
        let url = database(text, Path::new("/"), &mut warnings)?;
        let (DatabaseUrl::Postgres(given) | DatabaseUrl::MySql(given)) = &url else { panic!("{text}") };
        (given.expose().to_owned(), url.to_string())
    };
    Ok((given, shown, warnings))
}

#[test]
fn what_can_be_honoured_reaches_the_driver_in_its_own_words() {
    for (pasted, given) in [
        (
            "postgresql://u:p%40@h:5433/d?application_name=a+b",
            "postgres://u:p%40@h:5433/d?application_name=a+b",
        ),
        ("postgres://h/d?options=-csearch_path%3Dapp", "postgres://h/d?options=-csearch_path%3Dapp"),
        (
            "jdbc:postgresql://h/d?user=u@s&password=p&ssl=true",
            "postgres://h/d?user=u%40s&password=p&sslmode=verify-full",
        ),
        ("postgresql+psycopg2://h/d?sslmode=no-verify", "postgres://h/d?sslmode=require"),
        ("pgsql://h/d?sslmode=disable&ssl=true", "postgres://h/d?sslmode=require"),
        ("postgres://h/d?sslrootcert=system", "postgres://h/d?sslmode=verify-full"),
        ("postgres://u:p@:5433/d?host=/run/pg", "postgres:///d?user=u&password=p&port=5433&host=%2Frun%2Fpg"),
        ("postgres://%2Frun%2Fpg/d", "postgres://%2Frun%2Fpg/d"),
        ("postgres://[::1]:5433/d", "postgres://[::1]:5433/d"),
        ("mysql://h/d?useSSL=true&trustServerCertificate=false", "mysql://h/d?sslmode=verify_identity"),
        ("mysql://h/d?sslaccept=strict", "mysql://h/d?sslmode=verify_identity"),
        ("mysql://h/d?ssl={\"rejectUnauthorized\":true}", "mysql://h/d?sslmode=verify_identity"),
        ("mysql2://h/d?ssl-mode=REQUIRED&encoding=utf8mb4&timezone=Z", "mysql://h/d?sslmode=required"),
        (
            "jdbc:mysql://h/d?user=u&password=p%26%25&sslMode=VERIFY_IDENTITY",
            "mysql://u:p%26%25@h/d?sslmode=verify_identity",
        ),
        ("jdbc:mariadb://h/d?useSSL=false&serverTimezone=UTC", "mysql://h/d?sslmode=disabled"),
        ("mysql://u@/d?unix_socket=/run/my.sock", "mysql://u@localhost/d?socket=%2Frun%2Fmy.sock"),
        ("redis://default:p@h/2?db=2&protocol=3", "redis://default:p@h/2?protocol=3"),
        ("rediss://h?ssl_cert_reqs=CERT_REQUIRED&ssl=true", "rediss://h"),
        ("unix://:p@/run/redis.sock?db=2", "unix:///run/redis.sock?pass=p&db=2"),
        (
            "redis+sentinel://:p@a,b:1/main/2?sentinel_password=s",
            "redis://:s@a:26379 redis://:s@b:1 redis://:p@a/2",
        ),
    ] {
        let (actual, _, warnings) = read(pasted).unwrap_or_else(|error| panic!("{pasted}: {error}"));
        assert_eq!((&*actual, warnings), (given, vec![]), "{pasted}");
    }
}

#[test]
fn what_would_move_the_store_or_does_nothing_is_left_out_with_a_warning() {
    for (pasted, given, warning) in [
        ("postgres://h/d?schema=app", "postgres://h/d", "options=-csearch_path"),
        ("postgres://h/d?currentSchema=app", "postgres://h/d", "`currentSchema` is ignored"),
        ("postgres://h/d?Host=other", "postgres://h/d", "`Host` has no effect"),
        ("postgres://h/d?pgbouncer=true", "postgres://h/d", "`pgbouncer` has no effect"),
        (
            "postgres://h/d?sslmode=require&channel_binding=require",
            "postgres://h/d?sslmode=verify-full",
            "in its place",
        ),
        (
            "postgres://h/d?sslmode=require&sslrootcert=/no",
            "postgres://h/d?sslmode=verify-ca&ssl-ca=%2Fno",
            "not exist",
        ),
        (
            "postgres://h/d?sslmode=prefer&sslrootcert=/no",
            "postgres://h/d?sslmode=prefer&ssl-ca=%2Fno",
            "no effect",
        ),
        ("mysql://h/d?charset=utf8", "mysql://h/d", "always uses utf8mb4"),
        ("mysql://h/d?timezone=Europe/Berlin", "mysql://h/d", "always use UTC"),
        ("mysql://h/d?unix_socket=/run/my.sock", "mysql://h/d", "write `socket=PATH`"),
        ("mysql:///d?unix_socket=/run/my.sock", "mysql://localhost/d", "write `socket=PATH`"),
        ("redis://secret@h", "redis://secret@h", "redis://:PASSWORD@HOST"),
        ("redis://h?password=p", "redis://h", "redis://USER:PASSWORD@HOST"),
        ("redis://h?prefix=app", "redis://h", "`prefix` in [redis]"),
        ("rediss://h?ssl_cert_reqs=none", "rediss://h", "always verifies"),
    ] {
        let (actual, _, warnings) = read(pasted).unwrap_or_else(|error| panic!("{pasted}: {error}"));
        assert_eq!(actual, given);
        assert!(warnings.iter().any(|it| it.contains(warning)), "{pasted}: {warnings:?}");
    }
}

#[test]
fn what_is_unsafe_to_ignore_is_refused_by_name() {
    for (pasted, expected) in [
        ("postgres://h/d?sslcrl=/list", "`sslcrl` is a security setting"),
        ("postgres://h/d?gssencmode=require", "`gssencmode` is a security setting"),
        ("postgres://h/d?require_auth=scram-sha-256", "`require_auth` is a security setting"),
        ("postgres://h/d?sslmode=require&sslcert=ca.pem", "write `sslrootcert`"),
        ("postgres://h/d?sslmode=always", "`sslmode` has an unknown value"),
        ("postgres://h/d?port=x", "a parameter of the URL is not valid"),
        ("postgres://u:p@h1:5432,h2:5432/d", "several hosts"),
        ("postgres:///d?host=h1,h2", "several hosts"),
        ("postgres://h/d?schema=app?sslmode=require", "must follow a ?"),
        ("mysql://h/d?pool=5;useSSL=true", "must follow a ?"),
        ("mysql://h/d?secure=true", "`secure` is a security setting"),
        ("mysql://h/d?ssl=Amazon+RDS", "`ssl` has an unknown value"),
        ("mysql://h/d?trustCertificateKeyStoreUrl=x", "is a security setting"),
        ("mysql+ssl://h/d", "a database URL begins with"),
        ("mysql://h", "names no database"),
        ("redis://h?db=2", "redis://HOST/2"),
        ("redis://h/1?database=2", "would lock in database 1"),
        ("redis://h?ssl=true", "rediss://"),
        ("redis://h?scheme=tls", "rediss://"),
        ("redis://h/main", "number of a database"),
        ("redis://h1:7000,h2:7000", "Redis Cluster"),
        ("redis+cluster://h", "Redis Cluster"),
        ("redis+sentinel://h1,h2", "the primary's name"),
    ] {
        let error = read(pasted).unwrap_err();
        assert!(error.contains(expected), "{pasted}: {error}");
    }
}

#[test]
fn no_password_is_shown_whether_or_not_the_url_is_valid() {
    for url in [
        "mariadb://app:hunter2@db:3306/app",
        "postgres://app@db/app?password=hunter2",
        "postgres://app:hunter2@/app?host=/run/pg",
        "postgres://app:12/hunter2@db/app",
        "postgres://app:12?hunter2@db/app",
        "postgres://app:12?hunter2=x@db/app",
        "postgres://app:hunter2#x@db/app",
        "postgres://app@db/app?sslpassword=hunter2",
        "postgres://app:12/x?hunter2=y@db/app",
        "postgres://app:p@ss?hunter2=y@db/app",
        "postgres://app@db/app?password=ab&hunter2",
        "jdbc:postgresql://db/app;password=hunter2",
        "mysql://db/app&password=hunter2",
        "redis://cache?protocol=hunter2",
        "postgres:app:hunter2",
        "oracle://app:hunter2@db",
        "redis://hunter2@cache?auth=hunter2",
        "unix:///run/redis.sock?password=hunter2",
        "redis+sentinel://:hunter2@a,b/main?sentinel_password=hunter2",
    ] {
        let shown =
            read(url).map_or_else(|error| error, |(_, shown, warnings)| format!("{shown} {warnings:?}"));
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}

#[test]
fn a_store_is_shown_where_it_really_is() {
    let (_, shown, _) = read("postgres://u:p@h/d?application_name=a&port=1&dbname=other").unwrap();
    assert_eq!(shown, "postgres://h/d?port=1&dbname=other");
}

#[test]
fn a_client_certificate_is_found_beside_the_config_and_demands_tls() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("own.pem"), "").unwrap();
    let mut warnings = Vec::new();
    let url = database("mysql://h/d?sslcert=own.pem&sslkey=own.pem", folder.path(), &mut warnings).unwrap();
    let DatabaseUrl::MySql(url) = url else { panic!() };
    assert!(url.expose().contains("?sslmode=required&ssl-cert=%2F") && warnings.is_empty(), "{warnings:?}");
}
