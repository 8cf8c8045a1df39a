//! Apps, for people.

use clew_proto::{
    Bytes, Cpus, Span, StepTask, plural,
    v1::{AppStatus, Failure, Progress, exit::Cause, outcome},
};

use super::{
    Table, ago, containers, indent, past, plain, resources, since, steps, to_stderr, word,
};
use crate::{Code, failure::OWN_FAULT};

/// Of a failed task's stderr.
const TAIL_LINES: usize = 10;
const BAR_WIDTH: usize = 30;

pub fn list(apps: &[AppStatus]) -> String {
    let mut table = Table::default();
    table.row(["ID", "USER", "QUEUE", "STATE", "TASKS", "CONTAINERS", "SUBMITTED", "NAME"]);
    for app in apps {
        let tasks = app
            .progress
            .as_ref()
            .map_or("-".into(), |tasks| format!("{}/{}", tasks.succeeded, tasks.total));
        let (id, state, containers) =
            (app.id.to_string(), word(app.state().as_str_name()), app.containers.to_string());
        table.row([
            &id,
            &app.user,
            &app.queue,
            &state,
            &tasks,
            &containers,
            &ago(app.submitted_ms),
            &app.name,
        ]);
    }
    table.to_string()
}

pub fn status(app: &AppStatus) -> String {
    let mut summary = Table::default();
    let priority =
        if app.priority == 0 { String::new() } else { format!(", priority {}", app.priority) };
    summary.fact(
        "App",
        format!("{} ({}), user {}, queue {}{priority}", app.id, app.name, app.user, app.queue),
    );
    summary.fact("State", state(app));
    if let Some(progress) = app.progress.as_ref().filter(|progress| progress.is_workflow()) {
        summary.fact("Steps", steps::counts(progress));
        summary.fact("Tasks", tasks(progress, app.outcome.is_some()));
    } else if let Some(progress) = app.progress.as_ref().filter(|progress| progress.total > 0) {
        summary
            .fact("Tasks", tasks(progress, app.outcome.is_some()))
            .fact("Memory", memory(progress))
            .fact("CPU", cpu(progress));
    }
    if app.containers > 0 {
        summary.fact(
            "Holds",
            format!("{}: {}", plural(app.containers, "container"), resources(&app.allocated)),
        );
    }
    let mut events = Table::default();
    for event in &app.events {
        events.row([&ago(event.time_ms), &event.text]);
    }
    let failures = Some(failures(app)).filter(|text| !text.is_empty());
    let failures =
        failures.map(|text| format!("\nWhy it ended\n{}", indent(&text, "  "))).unwrap_or_default();
    format!(
        "{summary}{}{}{failures}{}{}{}",
        app.progress
            .as_ref()
            .map(|it| phases(it).section("Phases") + &steps::list(it, app.ended_ms) + &counters(it))
            .unwrap_or_default(),
        waiting(app),
        past::attempts(app),
        containers(&app.running),
        events.section("Recent events")
    )
}

/// A bar for each, and what its running tasks say.
pub fn phases(progress: &Progress) -> Table {
    let mut table = Table::default();
    for phase in &progress.phases {
        let done = phase.done.clamp(0.0, 1.0);
        let bar = format!("{:░<BAR_WIDTH$}", "█".repeat((done * BAR_WIDTH as f32) as usize));
        let tasks = format!("{}/{}, {} running", phase.succeeded, phase.tasks, phase.running);
        table.row([
            &phase.name,
            &bar,
            &format!("{:3.0}%", (100.0 * done).floor()),
            &tasks,
            &phase.statuses.join("; "),
        ]);
    }
    table
}

pub fn counters(progress: &Progress) -> String {
    let groups = progress.counters.chunk_by(|a, b| a.group == b.group).map(|group| {
        let width = group.iter().map(|it| it.value.to_string().len()).max().unwrap_or(0);
        let mut table = Table::default();
        group.iter().for_each(|it| _ = table.row([&it.name, &format!("{:width$}", it.value)]));
        table.section(&plain(&group[0].group))
    });
    groups.collect()
}

pub fn waiting(app: &AppStatus) -> String {
    let sections = app.waiting.iter().map(|waiting| {
        let mut reasons = Table::default();
        waiting.reasons.iter().for_each(|reason| _ = reasons.row([reason]));
        let size = resources(&waiting.resources);
        reasons.section(&match (waiting.master, waiting.count) {
            (true, _) => format!("Why the master is waiting ({size})"),
            (false, 1) => format!("Why 1 container is waiting ({size})"),
            (false, count) => format!("Why {count} containers are waiting ({size} each)"),
        })
    });
    sections.collect()
}

/// Says why the app did not succeed, if it did not, and gives its exit code.
pub fn conclude(app: &AppStatus) -> Code {
    let outcome = app.outcome.clone().unwrap_or_default();
    if outcome.result() == outcome::Result::Succeeded {
        return 0;
    }
    let ended = if outcome.result() == outcome::Result::Killed { "was killed" } else { "failed" };
    to_stderr(&format!("error: app {} {ended}\n{}", app.id, indent(&failures(app), "  ")));
    // A code that a process cannot exit with must not turn into success.
    if (1..=255).contains(&outcome.exit_code) { outcome.exit_code } else { OWN_FAULT }
}

fn state(app: &AppStatus) -> String {
    let state = word(app.state().as_str_name());
    let began = app.started_ms.unwrap_or(app.submitted_ms);
    let state = match (app.ended_ms, &app.outcome) {
        (Some(ended), Some(outcome)) => {
            format!(
                "{state} {} after {}, exit code {}",
                ago(ended),
                Span::ms(ended.saturating_sub(began)),
                outcome.exit_code
            )
        }
        _ => format!("{state} for {}", since(began)),
    };
    match app.attempt {
        0 | 1 => state,
        attempt => format!(
            "{state}, attempt {attempt} ({} of {} allowed failures)",
            app.failed_attempts, app.max_attempts
        ),
    }
}

fn tasks(progress: &Progress, ended: bool) -> String {
    let Progress { total, running, succeeded, failed, retried, .. } = *progress;
    let rest = total.saturating_sub(running + succeeded + failed);
    let counts = [
        (running, "running"),
        (rest, if ended { "did not finish" } else { "to go" }),
        (succeeded, "succeeded"),
        (failed, "failed"),
        (retried, "run again"),
    ];
    let counts: Vec<_> = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, how)| format!("{count} {how}"))
        .collect();
    format!("{total}: {}", counts.join(", "))
}

fn memory(progress: &Progress) -> String {
    let asked = progress.task_resources.clone().unwrap_or_default().memory_bytes().max(1);
    match progress.peak_memory_bytes {
        Some(peak) if peak > asked => {
            format!("peak {}, beyond the {} asked for each task", Bytes(peak), Bytes(asked))
        }
        Some(peak) => format!(
            "peak {} of {} asked for each task ({}%)",
            Bytes(peak),
            Bytes(asked),
            peak.saturating_mul(100) / asked
        ),
        None => format!("{} asked for each task; no peak measured", Bytes(asked)),
    }
}

fn cpu(progress: &Progress) -> String {
    let asked = Cpus(progress.task_resources.clone().unwrap_or_default().cpu_millis);
    let used =
        (progress.run_micros > 0).then(|| progress.cpu_micros as f64 / progress.run_micros as f64);
    used.map(|used| format!("mean {used:.2} of {asked} asked for each task")).unwrap_or_default()
}

fn failures(app: &AppStatus) -> String {
    let Some(outcome) = &app.outcome else { return String::new() };
    let mut text = indent(&outcome.message, "");
    text.extend(outcome.failures.iter().map(|it| failure(it, app.progress.as_ref())));
    let first = outcome.failures.first().filter(|failure| failure.task.is_some());
    text + match first.and_then(|failure| failure.exit.as_ref()).map(|exit| exit.cause()) {
        Some(Cause::OutOfMemory) if app.progress.iter().any(Progress::is_workflow) => {
            "help: give the step more `memory`, and run the workflow again with --resume\n"
        }
        Some(Cause::OutOfMemory) if app.progress.iter().any(|it| !it.phases.is_empty()) => {
            "help: ask for more with --memory\n"
        }
        Some(Cause::OutOfMemory) => {
            "help: ask for more with --memory, or let it grow further with --grow-memory=MAX\n"
        }
        _ => "",
    }
}

fn failure(failure: &Failure, progress: Option<&Progress>) -> String {
    let exit = failure.exit.clone().unwrap_or_default();
    let who = failure.task.map_or("the master".into(), |task| StepTask::describe(task, progress));
    let tries =
        if failure.tries > 1 { format!(" (tried {} times)", failure.tries) } else { String::new() };
    let mut tail: Vec<_> = exit.stderr_tail.trim_end().lines().rev().take(TAIL_LINES).collect();
    tail.reverse();
    format!(
        "{who} on {} {exit}{tries}\n{}",
        failure.node,
        indent(&tail.join("\n").replace('\t', "    "), "  | ")
    )
}
