//! Parts of the PostgreSQL statements that do a transaction's work in one round trip.
//!
//! Such a statement has none of a transaction's limits if a pooler keeps the connection's settings from it, so it
//! carries them as conditions.

use sea_orm::sea_query::{CommonTableExpression, Expr, Func, Query, SelectStatement, SubQueryStatement};

/// Always true. It ends a wait for a locked row.
pub fn waits_briefly() -> Expr {
    Expr::cust("(SELECT set_config('lock_timeout', '1s', true) IS NOT NULL)")
}

/// Keeps a claim that waited for a locked table from taking jobs after the node has given up on it.
pub fn is_in_time() -> Expr {
    Expr::cust("(SELECT clock_timestamp() < transaction_timestamp() + interval '5 seconds')")
}

/// One named part of a `WITH`.
pub fn part(name: &str, statement: impl Into<SubQueryStatement>) -> CommonTableExpression {
    CommonTableExpression::new().table_name(name.to_owned()).query(statement).to_owned()
}

/// The values of a query. An array is worked out once, where `IN` may run its subquery again for each row.
pub fn array_of(query: SelectStatement) -> Expr {
    Func::cust("ARRAY").arg(query).into()
}

/// One value for each row of an earlier part.
pub fn array_from(part: &str, value: Expr) -> Expr {
    array_of(Query::select().expr(value).from(part.to_owned()).take())
}

/// The item of `values` that stands where `key` does in `keys`, or else null.
pub fn look_up(key: Expr, keys: Expr, values: Expr) -> Expr {
    let position = Func::cust("array_position").arg(keys).arg(key);
    // sea-query takes text in square brackets for a quoted name, so they are passed as arguments.
    Expr::cust_with_exprs("($1) $2 $3 $4", [values, Expr::cust("["), position.into(), Expr::cust("]")])
}
