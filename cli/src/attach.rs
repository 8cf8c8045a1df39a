//! Staying with an app to its end: its output, a progress bar, notices, and Ctrl-C.

use std::{
    cell::{Cell, RefCell},
    convert::Infallible,
    future::pending,
    time::Duration,
};

use anyhow::Result;
use clew_client::{Client, Followed, Selection};
use clew_proto::{
    AppId,
    v1::{AppStatus, Contact, Progress, app_status::State},
};
use indicatif::{ProgressBar, ProgressStyle};

use crate::{Code, failure, logs::Printer, signals::Interrupts, view};

/// An app that has had nothing running for this long is asked why.
const IMPATIENCE: Duration = Duration::from_secs(2);
const REDRAW: Duration = Duration::from_millis(250);

#[derive(clap::Args, Clone, Copy)]
pub struct Style {
    /// Start each line of output with its task's index, and in a workflow its step
    #[arg(long)]
    label: bool,
    /// Say nothing but errors
    #[arg(long, short)]
    pub quiet: bool,
}

struct Attached<'a> {
    client: &'a Client,
    app: AppId,
    style: Style,
    steps: &'a [String],
    bar: ProgressBar,
    working: Cell<bool>,
    /// How to ask the master itself, if it answers.
    contact: RefCell<Option<Contact>>,
}

/// Gives the app's exit code.
pub async fn run(
    client: &Client,
    app: AppId,
    style: Style,
    steps: &[String],
    interrupts: &mut Interrupts,
) -> Result<Code> {
    let attached = Attached {
        client,
        app,
        style,
        steps,
        bar: ProgressBar::hidden(),
        working: Cell::new(false),
        contact: RefCell::default(),
    };
    let (interrupted, killed) = (Cell::new(None), Cell::new(false));
    let cancel = async {
        interrupted.set(Some(interrupts.next().await));
        attached.notice(&format!("cancelling app {app}; interrupt again to stop waiting for it"));
        let kill = async {
            client.kill(app).await?;
            killed.set(true);
            pending().await
        };
        let result = tokio::select! {
            failed = kill => failed,
            code = interrupts.next() => Ok(code),
        };
        if !killed.get() {
            let advice = format!("app {app} may still be running; try `clew app kill {app}`");
            attached.bar.suspend(|| view::notice(&advice));
        }
        result
    };
    let result = tokio::select! {
        result = attached.follow() => result,
        result = cancel => result,
        never = attached.explain_waits() => match never {},
        never = attached.ask_master() => match never {},
    };
    attached.bar.finish_and_clear();
    // With nowhere to put its output, the app would run for nothing.
    if result.as_ref().is_err_and(|error| error.is::<std::io::Error>()) {
        client.kill(app).await?;
    }
    Ok(interrupted.get().unwrap_or(result?))
}

impl Attached<'_> {
    async fn follow(&self) -> Result<Code> {
        let mut follower = self
            .client
            .follow(self.app, Selection { follow: true, as_result: true, ..Selection::default() });
        let mut printer = Printer::new(self.style.label, self.bar.clone());
        printer.name_steps((0..).zip(self.steps));
        let (mut status, mut told) = (AppStatus::default(), 0);
        while let Some(followed) = follower.next().await? {
            if let Followed::Status(new) = &followed {
                status = AppStatus::clone(new);
                let notable =
                    status.events.iter().filter(|event| event.notable && event.serial > told);
                notable.for_each(|event| self.notice(&event.text));
                told = status.events.last().map_or(told, |event| event.serial);
                self.show(&status);
            }
            printer.print(followed, follower.has_output()).await?;
        }
        self.bar.finish_and_clear();
        if let Some(progress) = status
            .progress
            .as_ref()
            .filter(|_| !self.style.quiet && status.state() == State::Succeeded)
        {
            view::to_stderr(&view::app::counters(progress));
        }
        Ok(match view::app::conclude(&status) {
            0 if !printer.is_whole() => failure::OWN_FAULT,
            code => code,
        })
    }

    fn show(&self, status: &AppStatus) {
        let progress = status.progress.clone().unwrap_or_default();
        self.working.set(progress.running > 0 || status.outcome.is_some());
        self.contact.replace(progress.contact.clone());
        self.draw(&progress);
    }

    fn draw(&self, progress: &Progress) {
        if progress.total <= 1 && progress.phases.is_empty() || self.style.quiet {
            return;
        }
        if self.bar.length().is_none() {
            let template = match progress.phases.is_empty() {
                true => "{wide_bar} {human_pos}/{human_len} tasks, {msg}, {elapsed}",
                false => "{msg}{elapsed}",
            };
            self.bar.set_style(
                ProgressStyle::with_template(template).expect("the template is well formed"),
            );
            // It stays hidden unless stderr is a terminal.
            self.bar.set_draw_target(indicatif::ProgressDrawTarget::stderr());
        }
        self.bar.update(|state| {
            state.set_len(progress.total);
            state.set_pos(progress.succeeded + progress.failed);
        });
        self.bar.set_message(match progress.phases.is_empty() {
            true if progress.is_workflow() => format!("steps: {}", view::steps::counts(progress)),
            true => format!("{} running, {} failed", progress.running, progress.failed),
            false => view::app::phases(progress).to_string(),
        });
    }

    /// If the master cannot be reached, the bars move as the ResourceManager hears of it.
    async fn ask_master(&self) -> Infallible {
        loop {
            tokio::time::sleep(REDRAW).await;
            let contact = self.contact.borrow().clone().filter(|_| !self.bar.is_hidden());
            if let Some(contact) = contact
                && let Ok(progress) = clew_mapreduce::master::progress(&contact).await
            {
                self.draw(&progress);
            }
        }
    }

    async fn explain_waits(&self) -> Infallible {
        let (mut told, mut ticks_without_leader) = (Vec::new(), 0_u64);
        loop {
            tokio::time::sleep(IMPATIENCE).await;
            self.bar.tick();
            ticks_without_leader =
                if self.client.has_leader() { 0 } else { ticks_without_leader + 1 };
            // A failover is over sooner.
            if ticks_without_leader == 2 {
                self.notice("no ResourceManager leads; tasks run on, and this waits for one");
            }
            if ticks_without_leader == 0
                && !self.working.get()
                && let Ok(status) = self.client.app(self.app).await
            {
                // The figures in a reason change all the time; its words do not.
                let reasons: Vec<_> =
                    status.waiting.iter().flat_map(|waiting| &waiting.reasons).collect();
                let words = reasons
                    .iter()
                    .map(|reason| reason.replace(|c: char| c.is_ascii_digit(), ""))
                    .collect();
                if !reasons.is_empty() && words != told {
                    self.notice(view::app::waiting(&status).trim());
                }
                told = words;
            }
        }
    }

    fn notice(&self, text: &str) {
        if !self.style.quiet {
            self.bar.suspend(|| view::notice(text));
        }
    }
}
