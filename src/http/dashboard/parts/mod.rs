//! What several pages share, and their charts.

pub mod job_table;
pub mod named;
pub mod output;
pub mod paging;
pub mod plot;
pub mod problem_list;
pub mod scatter;
pub mod text;
pub mod tiles;
pub mod type_table;
