//! What surrounds every page: its head, the navigation, the search, and the places for the script's messages.

use super::site::Site;
use actix_web::{HttpResponse, HttpResponseBuilder};
use maud::{DOCTYPE, Markup, html};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Section {
    Overview,
    Jobs,
    Types,
    Schedules,
    Timeline,
    Nodes,
    Audit,
}

const NAVIGATION: [(Section, &str, &str); 7] = [
    (Section::Overview, "Overview", "/"),
    (Section::Jobs, "Jobs", "/jobs"),
    (Section::Types, "Types", "/types"),
    (Section::Schedules, "Schedules", "/schedules"),
    (Section::Timeline, "Timeline", "/timeline"),
    (Section::Nodes, "Nodes", "/nodes"),
    (Section::Audit, "Audit", "/audit"),
];

pub struct Document<'a> {
    pub title: &'a str,
    pub content: Markup,
    pub section: Option<Section>,
    pub has_navigation: bool,
    pub is_live: bool,
    pub account: Markup,
    /// What the search box holds.
    pub search: String,
}

impl<'a> Document<'a> {
    pub fn new(title: &'a str, content: Markup) -> Self {
        Self {
            title,
            content,
            section: None,
            has_navigation: true,
            is_live: false,
            account: html! {},
            search: String::new(),
        }
    }

    pub fn respond(self, site: &Site, mut response: HttpResponseBuilder) -> HttpResponse {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · cronce" }
                    link rel="icon" href=(site.url("/assets/icon.svg"));
                    link rel="stylesheet" href=(site.url("/assets/dashboard.css"));
                    script defer src=(site.url("/assets/idiomorph.js")) {}
                    script type="module" src=(site.url("/assets/forms.js")) {}
                }
                body {
                    div #stale role="status" {}
                    header { div.bar {
                        a.skip href="#main" { "Skip to the content" }
                        a.brand href=(site.url("/")) { img src=(site.url("/assets/icon.svg")) alt=""; "cronce" }
                        @if self.has_navigation { (self.navigation(site)) }
                        div #account { (self.account) }
                    } }
                    main #main tabindex="-1" data-live[self.is_live] {
                        @if self.is_live { noscript { "Without JavaScript, this page does not refresh." } }
                        (self.content)
                    }
                    div #refusal role="alert" {}
                }
            }
        };
        response.content_type("text/html; charset=utf-8").body(page.into_string())
    }

    fn navigation(&self, site: &Site) -> Markup {
        html! {
            nav aria-label="Sections" { @for (section, name, route) in NAVIGATION {
                a href=(site.url(route)) aria-current=[(self.section == Some(section)).then_some("page")] { (name) }
            } }
            form.search role="search" action=(site.url("/search")) {
                input #search type="search" name="q" value=(self.search) required placeholder="Search id, key, label, error"
                    aria-label="Search by id, key, label or error" aria-keyshortcuts="/";
            }
        }
    }
}
