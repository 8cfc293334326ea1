//! Lists that are searched and paged, so that nothing is left out in silence.

use super::text::number;
use crate::domain::job::filter::SearchText;
use crate::http::dashboard::view::View;
use maud::{Markup, html};
use serde::Deserialize;

/// The parameters of a list: the text that its items must have, and how many of them to pass over.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Paging {
    pub q: String,
    from: usize,
}

pub struct Paged<T> {
    pub items: Vec<T>,
    pub total: usize,
    from: usize,
    per_page: usize,
}

impl Paging {
    pub fn text(&self) -> SearchText {
        SearchText::new(self.q.trim())
    }

    /// If the list has shrunk to end before the page that was asked for, it gives the last one.
    pub fn page<T>(&self, all: impl IntoIterator<Item = T>, per_page: usize) -> Paged<T> {
        let all = Vec::from_iter(all);
        let total = all.len();
        let from = if self.from < total { self.from } else { total.saturating_sub(1) / per_page * per_page };
        Paged { items: all.into_iter().skip(from).take(per_page).collect(), total, from, per_page }
    }
}

impl<T> Paged<T> {
    /// Nothing, if the page has them all. `what` is a plural.
    pub fn links(&self, view: &View, what: &str) -> Markup {
        let end = self.from + self.items.len();
        let page_from = |from: usize| view.site.here_with("from", from);
        html! { @if self.items.len() < self.total { nav.pager aria-label={ "Pages of " (what) } {
            span { (number(self.from + 1)) "–" (number(end)) " of " (number(self.total)) " " (what) }
            @if self.from > 0 { a.button href=(page_from(self.from.saturating_sub(self.per_page))) { "Previous" } }
            @if end < self.total { a.button href=(page_from(end)) { "Next" } }
        } } }
    }
}

/// For a list that is too long to count, whose pages each begin where the one before ended.
pub struct NextPage {
    /// The parameter that says where.
    pub name: &'static str,
    /// Its value for the next page, if there is one.
    pub next: Option<String>,
    /// Of the links to the first page and to the next.
    pub labels: [&'static str; 2],
}

impl NextPage {
    pub fn links(&self, view: &View, note: Markup) -> Markup {
        let has_earlier = view.site.parameter(self.name).is_some_and(|value| !value.is_empty());
        html! { @if has_earlier || self.next.is_some() { nav.pager aria-label="Pages" {
            (note)
            @if has_earlier { a.button href=(view.site.here_with(self.name, "")) { (self.labels[0]) } }
            @if let Some(next) = &self.next { a.button href=(view.site.here_with(self.name, next)) { (self.labels[1]) } }
        } } }
    }
}

/// Narrows the list on this page by its parameter `name`.
pub fn filter_box(view: &View, name: &str, value: &str, label: &str) -> Markup {
    html! { form.filters action=(view.site.url(view.site.route())) {
        input #filter type="search" name=(name) value=(value) placeholder=(label) aria-label=(label);
        button { "Filter" }
    } }
}
