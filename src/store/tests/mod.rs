//! One suite for every database. Each test has its own tables, and moves time by editing rows.

mod fixture;
mod gates;
mod history;
mod keys;
mod queue;
mod schema;
mod ticks;

/// Runs each named `async fn(Server)` on SQLite, PostgreSQL and MySQL.
macro_rules! on_every_database {
    ($($test:ident),+ $(,)?) => {
        on_every_database!(@on sqlite Sqlite [] $($test)+);
        on_every_database!(@on postgres Postgres [ignore = "needs PostgreSQL; use tests/run"] $($test)+);
        on_every_database!(@on mysql MySql [ignore = "needs MariaDB or MySQL; use tests/run"] $($test)+);
    };
    (@on $module:ident $server:ident $attributes:tt $($test:ident)+) => {
        mod $module {
            $($crate::store::tests::on_every_database!(@test $server $attributes $test);)+
        }
    };
    (@test $server:ident [$($attribute:meta)?] $test:ident) => {
        #[tokio::test]
        $(#[$attribute])?
        async fn $test() {
            super::$test(super::Server::$server).await;
        }
    };
}
use on_every_database;
