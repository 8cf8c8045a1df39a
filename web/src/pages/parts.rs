//! The pieces that pages are made of.

use std::{
    fmt::Display,
    time::{Duration, UNIX_EPOCH},
};

use clew_proto::{
    Bytes, Now, Span,
    v1::{ContainerStatus, Exit, Resources},
};
use maud::{Markup, Render, html};

use crate::amounts::{amounts, share};

/// The end of the year 9999, past which a time cannot be written.
const LAST_MS: u64 = 253_402_300_799_000;

/// A path with a query. Empty values are left out.
pub fn link(path: &str, query: &[(&str, &str)]) -> String {
    let pairs = query.iter().filter(|(_, value)| !value.is_empty());
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    if query.is_empty() { path.into() } else { format!("{path}?{query}") }
}

pub fn node_path(name: &str) -> String {
    format!("/nodes/{}", String::from_iter(form_urlencoded::byte_serialize(name.as_bytes())))
}

pub fn node_link(name: &str) -> Markup {
    html! { a href=(node_path(name)) { (name) } }
}

pub fn queue_link(path: &str) -> Markup {
    let short = path.strip_prefix("root.").unwrap_or(path);
    html! { a.quiet href=(link("/apps", &[("queue", path)])) { (short) } }
}

/// A row of links that choose what a page shows. `options` are values, each with its label.
pub fn choices<'a>(
    subject: &str,
    options: impl IntoIterator<Item = (&'a str, &'a str)>,
    chosen: Option<&str>,
    href: impl Fn(&str) -> String,
) -> Markup {
    html! {
        nav.choices aria-label=(subject) {
            @for (value, label) in options {
                a href=(href(value)) aria-current=[(Some(value) == chosen).then_some("true")] { (label) }
            }
        }
    }
}

/// The buttons under a long list: labels, each with its link if there is such a page.
pub fn pager(pages: [(&str, Option<String>); 2]) -> Markup {
    html! {
        @if pages.iter().any(|(_, href)| href.is_some()) {
            footer.pager {
                @for (label, href) in pages { @if let Some(href) = href { a.button href=(href) { (label) } } }
            }
        }
    }
}

/// `state` is the name of an enum's value.
pub fn badge(state: &str) -> Markup {
    let state = state.to_lowercase();
    html! { span class={ "badge " (state) } { (state) } }
}

/// As in "12,345".
pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

pub fn cpus(millis: u64) -> String {
    match millis {
        0..100_000 => ((millis as f64 / 10.0).round() / 100.0).to_string(),
        _ => count(millis / 1000),
    }
}

/// A part from 0 to 1, as a length in a drawing.
pub fn percent(part: f64) -> String {
    format!("{:.2}%", 100.0 * part.clamp(0.0, 1.0))
}

/// The time from then until now, in whole seconds and at least one.
pub fn since(time_ms: u64) -> Span {
    Span::ms(Now::real().unix_ms.saturating_sub(time_ms).max(1000) / 1000 * 1000)
}

pub fn ago(time_ms: u64) -> Markup {
    let time = UNIX_EPOCH + Duration::from_millis(time_ms.min(LAST_MS));
    let exact = humantime::format_rfc3339_seconds(time);
    html! { time datetime=(exact) title=(exact) { (since(time_ms)) " ago" } }
}

pub fn resources(amount: &Option<Resources>) -> Resources {
    amount.clone().unwrap_or_default()
}

/// Parts side by side, each with its class. The text beside it must say the same.
pub fn bar(parts: &[(&str, f64)]) -> Markup {
    let starts = parts.iter().scan(0.0, |at, (_, part)| Some(std::mem::replace(at, *at + part)));
    html! {
        svg.bar aria-hidden="true" {
            @for ((class, part), start) in parts.iter().zip(starts) {
                rect class=(class) x=(percent(start)) width=(percent(*part)) height="100%" {}
            }
        }
    }
}

/// A bar under its figures, for a table's cell.
pub fn gauge(class: &str, part: f64, text: impl Render) -> Markup {
    html! { .gauge { span { (text) } (bar(&[(class, part)])) } }
}

pub fn tile(label: &str, value: impl Display, note: impl Display, below: Markup) -> Markup {
    html! { .tile { h2 { (label) } p { strong { (value) } " " span { (note) } } (below) } }
}

/// A tile for each resource of `whole`.
pub fn granted_tiles(part: &Option<Resources>, whole: &Option<Resources>) -> Markup {
    let ([memory, cpu], [all_memory, all_cpu]) = (amounts(part), amounts(whole));
    let one = |label: &str, class, (part, whole): (u64, u64), show: &dyn Fn(u64) -> String| {
        let bar = bar(&[(class, share(part, whole))]);
        tile(&format!("{label} granted"), show(part), format!("of {}", show(whole)), bar)
    };
    html! {
        (one("Memory", "memory", (memory, all_memory), &|mib| Bytes::mib(mib).to_string()))
        (one("CPUs", "cpu", (cpu, all_cpu), &cpus))
        @for (name, all) in resources(whole).named {
            @let held = resources(part).named.get(&name).copied().unwrap_or(0);
            (one(&name, "memory", (held.into(), all.into()), &count))
        }
    }
}

/// `id` lets the script tell it from its neighbours as they come and go.
pub fn card(id: &str, title: &str, tools: Markup, content: Markup) -> Markup {
    html! { section.card id=(id) { header { h2 { (title) } (tools) } (content) } }
}

/// A `#` before a heading marks a column of figures, which is aligned to the right.
pub fn table(headings: &[&str], rows: Markup) -> Markup {
    html! {
        .scroll { table {
            thead { tr { @for heading in headings {
                th.figure[heading.starts_with('#')] scope="col" { (heading.trim_start_matches('#')) }
            } } }
            tbody { (rows) }
        } }
    }
}

pub fn empty(text: impl Display) -> Markup {
    html! { p.empty { (text) } }
}

pub fn legend(keys: &[(&str, &str)]) -> Markup {
    html! { ul.legend { @for (class, label) in keys { li class=(class) { (label) } } } }
}

/// The exit that tells most of an ended container: that of its first failed task, if any.
pub fn telling_exit(container: &ContainerStatus) -> Option<&Exit> {
    let exit = container.exit.as_ref()?;
    let failure = exit.tasks.as_ref().and_then(|tasks| tasks.failures.first());
    Some(failure.and_then(|failure| failure.exit.as_ref()).unwrap_or(exit))
}

/// The word for its state, which is also the class of its colour.
pub fn container_state(container: &ContainerStatus) -> &'static str {
    match telling_exit(container) {
        None if container.started => "running",
        None => "granted",
        Some(exit) if exit.at_fault() => "failed",
        Some(exit) if exit.blameless() => "interrupted",
        Some(_) => "ended",
    }
}

/// The most memory that it is known to have used, in bytes.
pub fn peak_memory(container: &ContainerStatus) -> Option<u64> {
    container.usage.and_then(|usage| usage.peak_memory_bytes.max(usage.memory_bytes))
}

/// The class of a bar that shows this part of a memory limit: a warning if it comes close.
pub fn memory_class(part: f64) -> &'static str {
    if part >= 0.9 { "failed" } else { "memory" }
}

fn memory_gauge(used: Option<u64>, asked: u64) -> Markup {
    let part = share(used.unwrap_or(0), asked);
    let text =
        used.map_or("not measured".into(), |it| format!("{} of {}", Bytes(it), Bytes(asked)));
    gauge(memory_class(part), part, text)
}

/// `place` heads the column that `locate` fills.
pub fn containers_table(
    containers: &[&ContainerStatus],
    place: &str,
    locate: impl Fn(&ContainerStatus) -> Markup,
) -> Markup {
    let rows = html! {
        @for container in containers {
            @let (grant, usage) = (resources(&container.resources), container.usage);
            tr id=(container.id) {
                td.mono { (container.id) @if container.master { " " span.tag { "master" } } }
                td { (locate(container)) }
                td title=[telling_exit(container)] { (badge(container_state(container))) }
                td { (memory_gauge(peak_memory(container), grant.memory_bytes())) }
                td.figure { (cpus(grant.cpu_millis)) }
                td.figure {
                    @if let Some(micros) = usage.and_then(|it| it.cpu_micros) { (Span::ms(micros / 1000)) }
                }
            }
        }
    };
    table(&["Container", place, "State", "Peak memory", "#CPUs", "#CPU time"], rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_and_links_read_well() {
        assert_eq!([0, 999, 1000, 1_234_567].map(count), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!([500, 2000, 320_000_000].map(cpus), ["0.5", "2", "320,000"]);
        assert_eq!(link("/apps", &[("user", ""), ("name", "a&b #")]), "/apps?name=a%26b+%23");
    }

    #[test]
    fn only_the_chosen_link_is_marked_and_only_pages_that_exist_are_offered() {
        let row =
            choices("State", [("", "All"), ("x", "X")], Some("x"), |value| format!("/{value}"));
        assert!(row.0.contains(r#"<a href="/">All</a><a href="/x" aria-current="true">X</a>"#));
        assert_eq!(pager([("First", None), ("Next", None)]).0, "");
        assert_eq!(
            pager([("First", None), ("Next", Some("/2".into()))]).0,
            r#"<footer class="pager"><a class="button" href="/2">Next</a></footer>"#
        );
    }
}
