//! Nodes, held locks, and disagreements between configs.

use super::layout::{Page, Visitor, live, moment, type_link};
use crate::domain::{cluster::Phase, time::brief};
use crate::ops::Subject;
use maud::html;

pub async fn page(visitor: Visitor) -> Page {
    let caller = visitor?;
    let (status, zone) = (caller.ops.status().await?, &caller.ops.config.timezone);
    let content = html! {
        h1 { "Nodes" }
        section.card { div.scroll { table {
            thead { tr { th { "Node" } th { "Host" } th { "Phase" } th.number { "Slots" } th.number { "Up" } th { "Version" } } }
            tbody { @for node in &status.nodes { tr {
                td.name { (node.name) }
                td { (node.host) }
                td { span.badge.succeeded[node.phase == Phase::Active].pending[node.phase != Phase::Active] { (node.phase) } }
                td.number { (node.concurrency) }
                td.number { (brief(status.now.since(node.started_at))) }
                td { (node.version) }
            } } }
        } } }
        section.card {
            h2 { "Held locks" }
            @if status.locks.is_empty() { p.empty { "No lock is held." } } @else { table.stacked {
                thead { tr { th { "Key" } th { "Held by" } th { "Lease ends" } } }
                tbody { @for lock in &status.locks { tr {
                    td.detail { code { (lock.key) } } td { (lock.holder) } td.nowrap { (moment(lock.expires_at, status.now, zone)) }
                } } }
            } }
        }
        section.card {
            h2 { "Config disagreements" }
            @if status.disagreements.is_empty() { p.empty { "The nodes agree on every job type." } } @else { table.stacked {
                thead { tr { th { "Type" } th { "Definition" } th { "Held by" } } }
                tbody { @for it in &status.disagreements { @for (index, held) in it.definitions.iter().enumerate() { tr {
                    td { (type_link(&it.job_type)) }
                    td { code { (held.definition) } @if index == 0 && it.about == Subject::Schedule { " " span.badge.succeeded { "in force" } } }
                    td { (held.nodes.join(", ")) }
                } } } }
            } }
        }
    };
    live(&caller, "Nodes", "Nodes", content)
}
