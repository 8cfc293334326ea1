//! What queries run on: connections, transactions, the databases' differences, and migrations.
//! No query about jobs is here.

pub mod batch;
pub mod connect;
pub mod connection;
pub mod culprit;
pub mod database;
pub mod dialect;
pub mod disk;
pub mod error;
pub mod held_gates;
pub mod meta;
pub mod migrate;
pub mod notify;
pub mod one_statement;
pub mod pool;
pub mod session;
pub mod set_aside;
pub mod sift;
pub mod sqlite_file;
pub mod transaction;
pub mod values;
pub mod warnings;
