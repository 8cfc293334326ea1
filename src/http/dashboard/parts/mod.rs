//! What several pages share, and their charts.

pub mod job_table;
pub mod json;
pub mod output;
pub mod paging;
pub mod plot;
pub mod scatter;
pub mod text;
pub mod type_table;
