use crate::live;
use sea_orm::{ConnectionTrait, DbBackend};
use sea_orm_migration::prelude::*;

#[derive(DeriveMigrationName)]
pub struct Migration {
    pub prefix: String,
}

/// The table, the name, the columns, and whether rows with no value in the first column are left out.
const INDEXES: [(&str, &str, &[&str], bool); 6] = [
    ("cronce_flows", "by_end", &["has_failed", "ended_at", "id"], false),
    ("cronce_steps", "by_flow", &["flow_id", "job_id"], false),
    ("cronce_steps", "by_status", &["status", "job_id"], false),
    ("cronce_steps", "by_root", &["root_id", "status", "awaited_open"], true),
    ("cronce_steps", "by_unsettled", &["is_unsettled", "job_id"], true),
    ("cronce_waits", "by_waiter", &["waiter_id", "awaited_id"], false),
];

#[async_trait::async_trait]
impl MigrationTrait for Migration {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        let (prefix, backend) = (&self.prefix, manager.get_database_backend());
        let (name, options) = match backend {
            DbBackend::Postgres => ("TEXT COLLATE \"C\"", ""),
            DbBackend::MySql => ("VARBINARY(255)", " ENGINE=InnoDB"),
            _ => ("TEXT", " WITHOUT ROWID"),
        };
        let tables = [
            "cronce_flows (id BIGINT NOT NULL PRIMARY KEY, jobs BIGINT NOT NULL, waits BIGINT NOT NULL,
             open_jobs BIGINT NOT NULL, failed_jobs BIGINT NOT NULL, has_failed BIGINT NOT NULL, ended_at BIGINT)",
            &format!(
                "cronce_steps (job_id BIGINT NOT NULL PRIMARY KEY, flow_id BIGINT NOT NULL, type {name} NOT NULL,
                 status BIGINT NOT NULL, parent_id BIGINT, depth BIGINT NOT NULL, has_children BIGINT,
                 runs_anyway BIGINT, is_unsettled BIGINT, root_id BIGINT, overlap_scope BIGINT, start_within BIGINT,
                 awaited BIGINT NOT NULL, awaited_open BIGINT NOT NULL, awaited_unsuccessful BIGINT NOT NULL)"
            ),
            "cronce_waits (awaited_id BIGINT NOT NULL, waiter_id BIGINT NOT NULL, PRIMARY KEY (awaited_id, waiter_id))",
        ];
        for table in tables {
            let create = format!("CREATE TABLE IF NOT EXISTS {prefix}{table}{options}");
            manager.get_connection().execute_unprepared(&create).await?;
        }
        for (table, name, columns, is_sparse) in INDEXES {
            let mut index = Index::create();
            for column in columns {
                index.col(*column);
            }
            if is_sparse && backend != DbBackend::MySql {
                index.and_where(Expr::col(columns[0]).is_not_null());
            }
            live::add_index(manager, &format!("{prefix}{table}"), name, index).await?;
        }
        for column in ["flow_id", "root_id", "overlap_scope"] {
            live::add_column(manager, &format!("{prefix}jobs"), ColumnDef::new(column).big_integer().take())
                .await?;
        }
        Ok(())
    }
}
