//! Why an app waits or has failed, and what its user can do about it.

use clew_proto::{
    Bytes, StepTask,
    v1::{AppStatus, Exit, Failure, Waiting, exit::Cause, outcome},
};
use maud::{Markup, html};

use super::parts::*;

/// One line, for the first page.
pub fn in_brief(app: &AppStatus) -> String {
    let Some(outcome) = &app.outcome else {
        let Some(first) = app.waiting.first() else { return String::new() };
        let who = if first.master { "It cannot start" } else { "Its tasks cannot start" };
        return format!("{who}: {}", first.reasons.join("; "));
    };
    match outcome.failures.first() {
        Some(failure) => {
            format!("{} {}", who_failed(app, failure), failure.exit.clone().unwrap_or_default())
        }
        None => outcome.message.clone(),
    }
}

pub fn explain(app: &AppStatus) -> Markup {
    let outcome = app.outcome.as_ref().filter(|it| it.result() != outcome::Result::Succeeded);
    html! {
        @if let Some(outcome) = outcome {
            @let killed = outcome.result() == outcome::Result::Killed;
            section #why .notice.failed[!killed] {
                h2 { @if killed { "It was killed" } @else { "Why it failed" } }
                @if !outcome.message.is_empty() { p.message { (outcome.message) } }
                @for each in &outcome.failures { (failure(app, each)) }
                @let exit = outcome.failures.first().and_then(|it| Some((it.task, it.exit.as_ref()?)));
                @if let Some((task, exit)) = exit { (advice(app, task.is_some(), exit)) }
            }
        } @else if !app.waiting.is_empty() {
            section #why .notice.waiting {
                h2 { "Why it waits" }
                @for waiting in &app.waiting {
                    h3 { (who_waits(waiting)) }
                    ul { @for reason in &waiting.reasons { li { (reason) } } }
                }
                p.advice {
                    "See " a href=(link("/queues", &[("name", &app.queue)])) { "its queue's limits" } ", "
                    a href="/apps?state=running" { "what is running" } " or "
                    a href="/nodes" { "what each node has free" } "."
                }
            }
        }
    }
}

fn who_waits(waiting: &Waiting) -> String {
    let size = resources(&waiting.resources);
    match (waiting.master, waiting.count) {
        (true, _) if size.cpu_millis == 0 => {
            format!("Its master needs {}", Bytes::mib(size.memory_mib))
        }
        (true, _) => format!("Its master needs {size}"),
        (false, 1) => format!("1 container needs {size}"),
        (false, many) => format!("{} containers need {size} each", count(many)),
    }
}

fn who_failed(app: &AppStatus, failure: &Failure) -> String {
    let describe = |task| StepTask::describe(task, app.progress.as_ref());
    let mut who = failure.task.map_or("the master".into(), describe);
    who[..1].make_ascii_uppercase();
    who
}

fn failure(app: &AppStatus, failure: &Failure) -> Markup {
    let exit = failure.exit.clone().unwrap_or_default();
    let log = failure.task.map_or("master=true".into(), |task| format!("task={task}"));
    html! {
        .failure {
            h3 { (who_failed(app, failure)) " " (exit) }
            p.faint {
                "On " (node_link(&failure.node))
                @if failure.tries > 1 { ", after " (failure.tries) " tries" }
                ". " a href={ "/apps/" (app.id) "?" (log) "#logs" } { "Show its log" }
            }
            @if !exit.stderr_tail.trim().is_empty() { pre tabindex="0" { (exit.stderr_tail.trim_end()) } }
        }
    }
}

fn advice(app: &AppStatus, of_task: bool, exit: &Exit) -> Markup {
    let in_workflow = app.progress.as_ref().is_some_and(|progress| progress.is_workflow());
    let advice = match exit.cause() {
        Cause::OutOfMemory if of_task && in_workflow => html! {
            "Give the step more " code { "memory" } ", and run the workflow again with "
            code { "--resume" } "."
        },
        _ if in_workflow => return html! {},
        Cause::OutOfMemory if of_task => {
            // It was stopped at its limit, so how much it needs is not known.
            let mib = (exit.limit.unwrap_or(0) >> 20).saturating_mul(2).max(1);
            html! {
                "It needs more than " (Bytes(exit.limit.unwrap_or(0))) ". Run it again with more, such as "
                code { "--memory " (mib) "M" } "."
            }
        }
        Cause::OutOfMemory => html! { "Submit it again with more memory for its master." },
        Cause::TimedOut if of_task => {
            html! { "Run it again with a longer " code { "--timeout" } "." }
        }
        Cause::LaunchFailed if exit.code == Exit::NOT_FOUND => html! {
            "Install the program on the nodes, or send it along with " code { "--file" } "."
        },
        _ => return html! {},
    };
    html! { p.advice { (advice) } }
}
