//! Jobs: their types, how they are made and attempted, how they end, and how they are shown.

pub mod arguments;
pub mod attempt;
pub mod children;
pub mod definition;
pub mod end;
pub mod filter;
pub mod inputs;
pub mod job_type;
pub mod judge;
pub mod new_job;
pub mod output;
pub mod overdue;
pub mod payload;
pub mod record;
pub mod refusal;
pub mod reply;
pub mod request;
pub mod result;
pub mod retry;
pub mod slots;
pub mod state;
pub mod template;
pub mod url_path;
pub mod wait;
pub mod worker;
