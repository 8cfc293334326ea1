//! What a type runs and when, and all its keys. They come from [`TypeReport`], which has no secrets.

use crate::http::dashboard::parts::text::expression;
use crate::http::dashboard::view::View;
use crate::ops::{Status, TypeReport};
use maud::{Markup, html};
use serde_json::{Map, Value};

fn keys_of(view: &View, name: &str) -> Option<Map<String, Value>> {
    TypeReport::of_config(&view.ops().config, name).definition
}

pub fn summary(view: &View, status: &Status, name: &str) -> Markup {
    let runners = status.nodes.iter().filter(|node| node.types.get(name).is_some_and(|loaded| loaded.runs));
    let runners = Vec::from_iter(runners.map(|node| node.name.as_str())).join(", ");
    let has_runtime_schedules =
        view.ops().config.types.get(name).is_some_and(|it| it.has_runtime_schedules());
    html! { section.card #summary { dl {
        div.runs { dt { "Runs" } dd { @match keys_of(view, name) {
            Some(keys) => code.command { (action(&keys)) },
            None => "The config of this node does not have the type, so it cannot tell.",
        } } }
        @for it in status.schedules.iter().filter(|it| it.job_type == name) {
            div {
                dt { "Schedule" @if let Some(host) = &it.host { " on " (host) } @else if it.per_host { ", on each host" } }
                dd { (it.description) small { (expression(&it.schedule)) " " (it.timezone) } }
            }
            div { dt { "Next tick" } dd { @match it.next_tick {
                Some(tick) => { (view.local(tick)) small { (view.moment(tick)) } }
                None => "None: it is disabled",
            } } }
        }
        @if has_runtime_schedules { div {
            dt { "Schedules" }
            dd { a.id href=(view.site.link("/schedules/runtime", &[("q", &format!("{name}/"))])) { "Made at run time" } }
        } }
        div { dt { "On the nodes" } dd { @if runners.is_empty() { "None that is live" } @else { (runners) } } }
    } } }
}

/// The command, request, worker or mail, on one line.
fn action(keys: &Map<String, Value>) -> String {
    let text = |key: &str| keys.get(key).map(written).unwrap_or_default();
    if let Some(Value::Object(worker)) = keys.get("worker") {
        format!("worker {}: {}", written(&worker["name"]), action(worker))
    } else if keys.contains_key("url") {
        format!("{} {}/…{}", text("method"), text("url"), text("path"))
    } else if keys.contains_key("mail") {
        format!("mail to {}", text("mail"))
    } else {
        let words = |key: &str| {
            keys.get(key).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
        };
        let quoted = |word: &str| if word.contains(' ') { format!("{word:?}") } else { word.to_owned() };
        match &*Vec::from_iter(words("command").chain(words("args"))) {
            ["/bin/sh", "-c", script] => (*script).to_owned(),
            all => Vec::from_iter(all.iter().map(|word| quoted(word))).join(" "),
        }
    }
}

pub fn keys(view: &View, name: &str) -> Markup {
    let (Some(keys), schedule) = (keys_of(view, name), view.ops().config.schedules.get(name)) else {
        return html! {};
    };
    let worker = keys.get("worker").and_then(Value::as_object).into_iter().flatten();
    let worker = worker.map(|(key, value)| (format!("worker.{key}"), value));
    let own = keys.iter().map(|(key, value)| (key.clone(), value)).filter(|(key, _)| key != "worker");
    html! { section.card #keys {
        div.title { h2 { "Keys and limits" } small { "as in force on this node, without the values of env and headers" } }
        dl.keys {
            @for (key, value) in own.chain(worker).filter(|(key, _)| !key.ends_with("command")) { div { dt { code { (key) } } dd {
                @if key == "schedule" { (expression(&written(value))) } @else { (written(value)) }
            } } }
            @if let Some(payload) = schedule.map(|it| it.payload.as_str()).filter(|json| *json != "null") {
                div { dt { code { "payload" } } dd { (payload) } }
            }
        }
    } }
}

fn written(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(written)).join(", "),
        Value::Object(fields) => {
            Vec::from_iter(fields.iter().map(|(key, value)| format!("{key} {}", written(value)))).join(", ")
        }
        other => other.to_string(),
    }
}
