//! Live and silent nodes, their workers, held locks, and disagreements between configs.

use crate::domain::access::Right;
use crate::domain::cluster::{Node, Phase};
use crate::domain::{time::brief, words::counted};
use crate::http::dashboard::parts::paging::{Paging, filter_box};
use crate::http::dashboard::parts::problem_list::problem_list;
use crate::http::dashboard::parts::text::number;
use crate::http::dashboard::{Page, frame::Section, view::View};
use crate::ops::{COMMAND_HOLDER, HeldLock, ProblemKind, Status, Subject};
use actix_web::web::Query;
use maud::{Markup, html};
use std::{cmp::Reverse, collections::BTreeMap};

const LOCKS_PER_PAGE: usize = 25;
const MOST_PROBLEMS: usize = 10;
const MOST_TYPES_NAMED: usize = 4;

pub async fn page(view: View, paging: Query<Paging>) -> Page {
    let status = view.ops().status().await?;
    let problems = Vec::from_iter(
        status.problems.iter().filter(|it| matches!(it.kind, ProblemKind::Node | ProblemKind::NoNode)),
    );
    let content = html! {
        div.heading { h1 { "Nodes" } }
        @if !problems.is_empty() { section.card.verdict.unwell #problems {
            (problem_list(&view, &status, problems.iter().copied().take(MOST_PROBLEMS)))
            @if problems.len() > MOST_PROBLEMS {
                p { a href=(view.site.link("/problems", &[("q", "node")])) { "And " (number(problems.len() - MOST_PROBLEMS)) " more" } }
            }
        } }
        (nodes(&view, &status))
        (workers(&view, &status))
        (locks(&view, &status, &paging))
        (disagreements(&view, &status))
    };
    view.live(Section::Nodes, "Nodes", content)
}

fn nodes(view: &View, status: &Status) -> Markup {
    let running_on = |node| status.running.iter().filter(|job| job.node_id == node).count();
    let locks_of = |node| status.locks.iter().filter(|lock| lock.node == Some(node)).count();
    let mut silent = Vec::from_iter(&status.silent_nodes);
    silent.sort_by_key(|node| Reverse(node.last_heard()));
    html! { section.card #nodes { table {
        thead { tr { th { "Node" } th { "Host" } th { "Phase" } th { "Work" } th { "Time" } th { "Version" } } }
        tbody {
            @for node in &status.nodes { tr {
                td.subject.name { (node.name) }
                td.inline data-label="on" { (node.host) }
                td.inline { span.badge.succeeded[node.phase == Phase::Active].pending[node.phase != Phase::Active] { (node.phase) } }
                td.inline { (running_on(node.id)) " of " (counted(node.concurrency, "slot")) " busy" }
                td.inline { "up for " (brief(status.now.since(node.started_at))) }
                td.inline data-label="version" { (node.version) }
            } }
            @for node in silent { tr {
                td.subject.name { (node.name) }
                td.inline data-label="on" { (node.host) }
                td.inline { span.badge.failed { @if node.has_died() { "died" } @else { "silent" } } }
                td.inline {
                    @if node.has_died() { "its jobs and locks were freed" }
                    @else { "holds " (counted(running_on(node.id), "job")) " and " (counted(locks_of(node.id), "lock")) }
                }
                td.inline { "last seen " (view.moment(node.last_heard())) }
                td {}
            } }
        }
    } } }
}

fn workers(view: &View, status: &Status) -> Markup {
    let rows = Vec::from_iter(
        status.nodes.iter().flat_map(|node| workers_on(node).into_iter().map(move |it| (node, it))),
    );
    html! { @if !rows.is_empty() { section.card #workers {
        div.title { h2 { "Workers" } }
        table {
            thead { tr { th { "Worker" } th { "Node" } th { "Processes" } th { "Types" } } }
            tbody { @for (node, ((name, processes), types)) in rows { tr {
                td.subject.name { (name) }
                td.inline data-label="on" { (node.name) }
                @let busy = status.running.iter().filter(|job| job.node_id == node.id && types.contains(&&*job.job_type));
                td.inline {
                    (busy.count()) " busy, of at most " (processes)
                    @if has_trouble(status, node, &types) { " " a.badge.failed href="#problems" { "has a problem" } }
                }
                td.list {
                    @for name in types.iter().take(MOST_TYPES_NAMED) { (view.type_link(name)) " " }
                    @if types.len() > MOST_TYPES_NAMED { span.faint { "and " (number(types.len() - MOST_TYPES_NAMED)) " more" } }
                }
            } } }
        }
    } } }
}

fn has_trouble(status: &Status, node: &Node, types: &[&str]) -> bool {
    let of_its_host = status
        .problems
        .iter()
        .filter(|it| it.kind == ProblemKind::Node && it.host.as_ref() == Some(&node.host));
    of_its_host.filter_map(|problem| problem.job_type.as_deref()).any(|name| types.contains(&name))
}

/// The types that a node runs, by the name and size of their worker.
fn workers_on(node: &Node) -> BTreeMap<(&str, usize), Vec<&str>> {
    let mut workers = BTreeMap::<_, Vec<&str>>::new();
    for name in node.types.iter().filter(|(_, loaded)| loaded.runs).map(|(name, _)| name) {
        if let Some(worker) = node.worker_of(name) {
            workers.entry((worker.name.as_str(), worker.processes)).or_default().push(name);
        }
    }
    workers
}

fn locks(view: &View, status: &Status, paging: &Paging) -> Markup {
    let text = paging.text();
    let locks = paging
        .page(status.locks.iter().filter(|it| text.is_in(&it.key) || text.is_in(&it.holder)), LOCKS_PER_PAGE);
    let may_be_more = status.locks.len() + 1 >= HeldLock::MOST_SHOWN;
    // The database does not list the locks of hosts that share only Redis.
    let needs_a_key = view.can(Right::Operate) && (may_be_more || view.ops().config.is_redis_alone());
    html! { section.card #locks {
        div.title {
            h2 { "Held locks" }
            @if may_be_more { small { "only the first " (number(HeldLock::MOST_SHOWN)) " are read" } }
            @if status.locks.len() > LOCKS_PER_PAGE || !paging.q.is_empty() { (filter_box(view, "q", &paging.q, "Key or holder")) }
        }
        @if status.locks.is_empty() { p.empty { "No lock is held." } }
        @else if locks.total == 0 { p.empty { "No lock matches." } }
        @else { table {
            thead { tr { th { "Key" } th { "Held by" } th { "Lease ends" } th { span.unseen { "Actions" } } } }
            tbody { @for lock in &locks.items { (lock_row(view, status, lock)) } }
        } }
        (locks.links(view, "locks"))
        @if needs_a_key { form.filters.below #other-key action=(view.site.url("/unlock")) {
            input name="key" required placeholder="A key that is not listed" aria-label="A key that is not listed";
            button { "Unlock…" }
        } }
    } }
}

fn lock_row(view: &View, status: &Status, lock: &HeldLock) -> Markup {
    let silent = status.silent_nodes.iter().find(|node| lock.node == Some(node.id));
    html! { tr {
        td.subject { code { (lock.key) } }
        td {
            @match status.running.iter().find(|job| job.token == lock.token) {
                Some(job) => a.id href=(view.site.url(format_args!("/jobs/{}", job.id))) { (lock.holder) },
                None => (lock.holder.replace('`', "")),
            }
            @if let Some(node) = silent { small.failed { "its node was last seen " (view.moment(node.last_heard())) } }
        }
        td.inline.nowrap data-label="lease ends" { (view.moment(lock.expires_at)) }
        td.actions { @if view.can(Right::Operate) && lock.holder.starts_with(COMMAND_HOLDER) {
            a.button href=(view.site.link("/unlock", &[("key", &lock.key)])) { "Unlock…" }
        } }
    } }
}

fn disagreements(view: &View, status: &Status) -> Markup {
    html! { section.card #disagreements {
        div.title { h2 { "Config disagreements" } }
        @if status.disagreements.is_empty() { p.empty { "The nodes agree on every job type." } } @else { table {
            thead { tr { th { "Type" } th { "Definition" } th { "Held by" } } }
            tbody { @for it in &status.disagreements { @for (index, held) in it.definitions.iter().enumerate() { tr {
                td.subject { (view.type_link(&it.job_type)) }
                td { code { (held.definition) } @if index == 0 && it.about == Subject::Schedule { " " span.badge.succeeded { "in force" } } }
                td { (held.nodes.join(", ")) }
            } } } }
        } }
    } }
}
